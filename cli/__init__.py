"""The `evomagentic` command. `app.py` lists every command with its module, and `invocation.py` shows how to add one."""
