"""The trained policy, whose reward is success less cost. All of its torch code is in `fitting.py`.

Under `max_error`, `requests.py` gives a request to a trained decision (`trained_decisions.py`, `head.py`) or to a cheap
model (`cheap_model.py`). Both learn from the runs in `examples.py`, which `jobs.py` groups by their instructions.

Within the team, `learner.py` may override the manager's pick of an agent. `rewards.py` scores confirmed runs,
`reinforce.py` is the network, and `training.py` keeps it up to date. `auto.py` is `--learn auto`.
"""
