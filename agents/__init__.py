"""The manager, the team and their tools."""
