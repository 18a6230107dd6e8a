"""The learning service: a request in, advice or a skill out; a trace in, and its outcome at any time.

It knows nothing of the graph, so any host can use it. Start with `service.py`. `learners.py` chooses the learners,
`outcomes.py` takes feedback, and `forgetting.py` and `export.py` remove and move what was learned.
"""
