"""Where model-written code runs.

`protocol.py` says what a sandbox offers, and `choose.py` picks one: `bubblewrap.py`, `container.py`, `monty.py`, or
`host.py` for none. All but Monty start `launcher.py` through `process.py`. In each, a Python program can call
`read_table` and `sql` without importing them.
"""
