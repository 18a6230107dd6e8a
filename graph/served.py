"""The graphs that `langgraph.json` serves: `graph` as the settings have it, and `team` with all eight agents."""

from evomagentic.core.settings import Settings
from evomagentic.graph.builder import build_graph

_given = Settings()
# A server's callers are not its operator, so they may name no file on its machine unless the operator allows it.
_settings = _given.model_copy(update={"allowed_folders": _given.allowed_folders or ()})

team = build_graph(settings=_settings.model_copy(update={"team": "full"}))
graph = build_graph(settings=_settings)
