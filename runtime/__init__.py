"""One run's plumbing: its budget, its journal, its questions to a person and its events.

Start with `run.py`, which every node is handed. `services.py` holds what all runs of a graph share.
"""
