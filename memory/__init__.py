"""What the team remembers: facts, rules and notes, each subject's experiences, and the methods that subjects share.

Start at `learner.py`. `recall.py` finds what bears on a task, and `advice.py` words it for the prompts.
"""
