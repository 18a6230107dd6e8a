"""Read ahead: make the look-ups that the agent would make next, before its model is asked.

Start with `learner.py`. `values.py` finds what an argument could be copied from, `candidates.py` builds calls from
those values, and `predictor.py` decides which of them pay. `training.py` fits it, `trials.py` measures it
with `replay.py`, and `records.py` says when.
"""
