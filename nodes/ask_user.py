"""Wait for a person's answer."""

from typing import Any

from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

from evomagentic.core.clipping import storable
from evomagentic.core.state import RunState
from evomagentic.nodes.ownership import settings_for
from evomagentic.runtime.questions import record_answer
from evomagentic.runtime.services import Services

_KINDS = {"effect": "unknown_end"}


def ask_user(state: RunState, runtime: Runtime[Any], services: Services) -> Command[Any]:
    """Interrupt the graph with the question. The answer goes into the journal, where the node that asked finds it."""
    settings_for(state, runtime, services)  # Refuses another user's run.
    stop = state["stop"]
    assert stop is not None
    if kind := stop.key.partition("/")[0]:  # Without a key, the node only needs a new checkpoint (ReenterError).
        answer = interrupt({"run_id": state["run_id"], "kind": _KINDS.get(kind, kind), "question": stop.reason})
        record_answer(services.home.journal(state["run_id"]), stop.key, storable(str(answer)))
    return Command(update={"stop": None, "result": None}, goto=stop.node or "route")
