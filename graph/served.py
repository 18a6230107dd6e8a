"""The graph that `langgraph.json` serves."""

from evomagentic.core.settings import Settings
from evomagentic.graph.builder import build_graph

_settings = Settings()

# A server's callers are not its operator, so they may name no file on its machine unless the operator allows it.
graph = build_graph(settings=_settings.model_copy(update={"allowed_folders": _settings.allowed_folders or ()}))
