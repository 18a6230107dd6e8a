"""Wait for a person's answer."""

from typing import Any

from langgraph.types import Command, interrupt

from evomagentic.agents.asking import record_answer
from evomagentic.agents.services import Services
from evomagentic.core.clipping import storable
from evomagentic.core.state import RunState

_KINDS = {"effect": "unknown_end"}


def ask_user(state: RunState, services: Services) -> Command[Any]:
    """Interrupt the graph with the question. The answer goes into the journal, where the node that asked finds it."""
    stop = state["stop"]
    assert stop is not None
    kind = stop.key.partition("/")[0]
    answer = interrupt({"run_id": state["run_id"], "kind": _KINDS.get(kind, kind), "question": stop.reason})
    record_answer(services.home.journal(state["run_id"]), stop.key, storable(str(answer)))
    return Command(update={"stop": None, "result": None}, goto=stop.node or "route")
