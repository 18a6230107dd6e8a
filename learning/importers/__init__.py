"""Learn from the traces that another agent recorded. Start reading at `importing.py`.

`sources` gives the JSON records of a file, a folder or a LangSmith project, and `reading` tells their format.
`messages`, `tokens` and `exchanges` read what a model was sent and gave. `langsmith_runs`, and `otel_spans` with
`conventions`, map runs and spans onto that, and `spans` puts a trace's together. `conversations` cuts the result into
one trace for each of the user's turns, `storing` has the learners learn from them, and `report` says what came of it.
"""
