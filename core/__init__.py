"""Data without I/O, which every other package may import. Start with `state.py`, `trace.py` and `settings.py`."""
