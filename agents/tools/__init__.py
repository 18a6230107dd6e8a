"""The tools that agents call. `execution.py` runs them, and the other files make the built-in ones."""
