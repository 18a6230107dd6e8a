"""WorkBench (Styles et al., 2024): office requests that are carried out with tools over five tables.

`workplace` has the tables and the tools, and `benchmark` has the tasks, the recorded runs and the grader.
"""
