"""The trained policy, whose reward is success less cost. `fitting.py` holds all of its training.

Under `max_error`, `requests.py` gives a request to a trained decision (`trained_decisions.py`, `head.py`) or to a cheap
model (`cheap_model.py`). Both learn from `examples.py`, where `jobs.py` keeps runs under other instructions apart.

Within the team, `learner.py` may override the manager's pick of an agent. `rewards.py` scores confirmed runs, and
`reinforce.py` is the network. `auto.py` is `--learn auto`.
"""
