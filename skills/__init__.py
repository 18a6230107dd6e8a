"""The skill library: tested functions that answer a whole kind of task, or make its files.

Start reading at `learner.py`. Skills that call the user's tools are in `procedures/`.

- Using one: `retrieval` finds it, `wording` and `routing` read the request, `preconditions` (with `slots`, `layouts`
  and `file_use`) decide whether it applies, and `running` calls it.
- Learning one: `examples` keeps solved tasks, and the `librarian` has a draft made by `writer`, or by `chores` for runs
  that made files. `saving` makes one from a single run. Each has to pass the `gate`.
- Keeping them: `library` and `uses` in SQL, and `checkouts` as folders that people can edit.
"""
