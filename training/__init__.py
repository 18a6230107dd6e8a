"""`evomagentic evolve`: train the team offline on graded tasks. Start with `loop.py`."""
