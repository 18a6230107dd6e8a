"""The subcommands of `runs`, `memory`, `skills`, `policy` and `traces`."""
