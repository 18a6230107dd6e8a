"""What is remembered: facts, notes, rules, confirmed answers, and each subject's experiences.

Start at `learner.py`. `recall.py` and `answers.py` find what bears on a request, and `advice.py` words it. A note
becomes a rule by way of `proposals.py` and `rule_teacher.py`.
"""
