"""The learning service: a conversation in, advice or a next step out; a finished run in, and its outcome at any time.

It knows nothing of the graph, so any host can use it. Start with `service.py`, and `conversation.py`, which builds the
trace that it is given. `learners.py` chooses the learners. `host.py` serves an agent that is not ours, with `advice.py`
and `known_rules.py` for its prompts and `recording.py` for its runs. `outcomes.py` takes feedback, and `forgetting.py`
and `export.py` remove and move what was learned.
"""
