"""Calls to chat models, hosted or local.

To follow one call, read `caller.py` (a run's budgets and journal), `client.py` (sending and retrying) and `replies.py`
(reading what came back). `providers.py` turns a name such as `openai:<model>` into a LangChain chat model, and
`prompt.py` holds what is sent.
"""
