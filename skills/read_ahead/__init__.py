"""Read ahead: make the look-ups that the agent would make next, before its model is asked.

Start with `learner.py`. `values.py` finds what an argument could be copied from, `candidates.py` builds calls from
those values, and `predictor.py` picks the calls that are worth their tokens. `training.py` fits the predictor,
`trials.py` measures it with `replay.py`, and `records.py` stores it and schedules both.
"""
