"""The `evomagentic` command. Start with `app.py`, which declares the commands. Most have a file of their own."""
