"""Other frameworks' agents as conditions. The two Magentic teams need the `peers` extra.

Each keeps its own manager's prompts and parsers, which suit a small model badly, and gets a reasoning agent and a
coding agent. A ledger that it cannot parse counts as wrong, and is shown apart.
"""
