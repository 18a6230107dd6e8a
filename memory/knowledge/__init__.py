"""The knowledge graph: task types, capabilities, a teacher's lessons, and the sites and files that runs have met.

Start at `learner.py`. `recording.py` enters a run, `corrections.py` has the teacher, and `lessons.py` recalls.
"""
