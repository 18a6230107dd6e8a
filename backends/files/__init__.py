"""Files as agents and people use them: the operations behind the file tools, and task files."""
