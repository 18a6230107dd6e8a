"""Skills: tested functions that handle a whole kind of request with no model. Start reading at `learner.py`.

Every skill is a `skill.Skill`, kept by `storage`. `library` gives its state: draft, ready, serving, paused or retired.
People decide on it through `review` and `approval`, and edit it as a folder through `checkouts` and `importing`. Only
how a draft is made, and how its effects are compared with a run's, differ between the two kinds:

| | A skill that calls the user's tools | One that computes an answer or files |
|---|---|---|
| Its runs | `evidence`, kept by `tool_records` | `examples` |
| Drafting | `redrafting` and `teaching`, with `induction/` | `librarian`, with `writer` or `chores` |
| Tests | `replay_tests`, stored in `trials` | `gate`, with `running` |
| When it applies | its own `require` lines, and `circumstances` | `preconditions` |
| Using it | `serving` | `retrieval`, `routing` and `running` |

`read_ahead/` makes the look-ups that the agent would make next, and needs no approval.
"""
