"""Learn from the traces that another agent recorded. Start reading at `importing.py`.

`sources` gives the JSON records of a file, a folder or a LangSmith project. `messages`, `langsmith_runs` and
`otel_spans` read one format each, and the last two put a trace together with `spans`. `conversations` cuts what they
read into one trace for each of the user's turns, and `report` says what was learned.
"""
