"""Wait for a person's answer."""

from langgraph.types import interrupt

from evomagentic.agents.effects import settle
from evomagentic.agents.services import Services
from evomagentic.core.state import RunState, Update


def ask_user(state: RunState, services: Services) -> Update:
    """Interrupt the graph with the question. The answer goes into the journal, where the agent's turn finds it."""
    stop = state["stop"]
    assert stop is not None
    answer = interrupt({"run_id": state["run_id"], "question": stop.reason})
    settle(services.home.journal(state["run_id"]), stop.key, str(answer))
    return {"stop": None, "result": None}
