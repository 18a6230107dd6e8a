"""Learn from the traces that another agent recorded. Start reading at `importing.py`.

`sources` yields the JSON records of a file or a folder, and `reading` detects their format. `messages`, `tokens` and
`exchanges` parse one model call. `langsmith_runs`, and `otel_spans` with `conventions`, parse runs and spans, and
`spans` joins a trace's spans into a conversation. `conversations` cuts that into one trace for each of the user's
turns, `storing` stores the traces and teaches the learners, and `report` sums up the import.
"""
