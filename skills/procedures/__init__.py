"""Procedures: skills that call the user's tools, learned from traces and run with no model deciding the calls.

A procedure is a short Python function and the wordings of the requests that it takes. Start reading at `learner.py`.

- Reading: `runs` (a trace's look-ups and writes), `results`, `mentions` (dates and amounts), `vocabulary`, `spans`.
- Learning: `expressions` (where an argument came from), `selections` (which rows), `plans` (one method, fitted to
  several runs), `conditions`, `grouping`, and `source_code`, which writes the function. In `authoring`, a model does.
- Testing: `replay` runs the function against recorded results, and `gate` decides whether it may serve.
- Declining: `wordings`, `guards` and `instructions` hold what the evidence covers.
- In the library: `store`, `review`, `serving`, `routing` (new wordings) and `editing`.
"""
