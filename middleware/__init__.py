"""`LearningMiddleware`: the learning service in any `create_agent`. Start reading at `learning_middleware.py`.

`agent_run` is one request under it: its advice, a skill's steps and its record. `agent_state` is what that keeps
between steps, `tracing` reads its trace off the messages, and `approvals` a reviewer's decisions off the checkpoints.
`model_proxy` is where a skill stands in for the model, `skill_journal` keeps a resumed skill from repeating a call,
`shadow` compares a skill with the agent, and `host` is what all requests share, with `background` for slow learning.
"""
