"""`LearningMiddleware`: the learning service in any `create_agent`. Start reading at `learning_middleware.py`.

`model_step` is one call of the model, or a learner's step in its place, for which `model_proxy` stands in. `agent_run`
keeps a request's progress in the agent's state and records it. `surroundings` reads the app's limits off the running
graph, `approvals` a reviewer's decisions off its checkpoints, and `tool_calls` guards the calls that learners plan.
"""
