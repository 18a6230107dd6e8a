"""`LearningMiddleware`: the learning service in any `create_agent`. Start reading at `learning_middleware.py`.

`model_step` handles one model call, which `model_proxy` intercepts so that a learner can answer instead. `agent_run`
keeps a request's progress in the agent's state and records it. `surroundings` reads the app's limits from the running
graph, `approvals` reads a reviewer's decisions from its checkpoints, and `tool_calls` guards learners' tool calls.
"""
