"""The learning service: it takes a conversation and gives advice or a next step, and learns from finished runs.

It knows nothing of the graph, so any host can use it. Start with `service.py`, and `conversation.py`, which builds the
trace that it is given. `learners.py` chooses the learners. `host.py` and `hosted_request.py` serve a user's own agent,
with `advice.py` and `known_rules.py` for its prompts and `recording.py` for its runs. `outcomes.py` takes feedback,
`stats.py` reports savings, and `forgetting.py` and `export.py` remove and move what was learned.
"""
