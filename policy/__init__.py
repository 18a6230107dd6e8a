"""Learns which agent should take a step, and which learners help on a type of task.

Start at `learner.py`, which may override the manager's pick. `exploration.py` says when it may try something new,
`rewards.py` scores confirmed runs, and `reinforce.py` trains the network. `auto.py` is `--learn auto`.
"""
