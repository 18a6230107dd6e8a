"""Files as agents and people use them: the desk behind the file tools, and task files."""
