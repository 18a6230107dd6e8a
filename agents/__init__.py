"""The assistant, the manager, the team's agents, their prompts and their tools.

Start with `tool_loop.py`, the loop that every agent runs, and `assistant.py`, which takes a task first.
`team.py` puts the team together, from `coder.py`, `tester.py`, `critic.py` and `members.py`.
"""
