"""The project's data: state, ledgers, settings and errors."""
