"""Procedures: skills that call the user's tools, learned from traces and run with no model deciding the calls.

A procedure is a short Python function and the wordings of the requests that it takes. Start reading at `learner.py`.

- Reading: `runs` (a trace's look-ups and writes), `results`, `mentions` (dates and amounts), `vocabulary`, `spans`.
- Learning, led by `induction`: `explaining` makes a plan from one run, out of `expressions` that `sources` and `dates`
  propose and `selections` of rows. `plans` fits it to more runs, `grouping` finds which, `conditions` adds branches,
  and `source_code` writes the function. In `authoring`, a model writes it instead.
- Testing: `replay` runs the function, with `builtins`, on recorded results, and `gate` gives it its standing.
- Declining: `wordings`, `guards` and `instructions` hold what the evidence covers, together in `procedure`.
- In the library: `evidence` (the runs), `store`, `catalogue`, `review`, `sharing`, `editing` (folders), `serving`,
  `routing` (new wordings) and `kinds` (reports).
"""
