"""Draft a skill that calls the user's tools from recorded runs, and run it. Start reading at `inducing.py`.

Nothing here touches storage, and no list of words or field names decides anything.

- Reading: `runs` (a trace's look-ups and writes), `results`, `mentions` (dates, numbers and codes in a text), `spans`.
- Drafting: `explaining` makes a plan from one run, out of the `expressions` that `sources` proposes and `selections` of
  rows. `plans` fits it to more runs, `grouping` finds which, `conditions` adds branches, and `source_code` writes the
  function. In `authoring`, the teacher model writes it instead.
- Preconditions: `invariants` finds what always held, and `checks` writes that into the function as `require` lines.
- Running: `replay` runs the function with `builtins` on recorded results, both to serve a request and to test.
- Showing: `review` lists a skill's constants, rules and unread fields, and `sharing` says whose a value is.
"""
