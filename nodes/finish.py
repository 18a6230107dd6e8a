"""The end of a run."""

from langchain_core.messages import AIMessage

from evomagentic.agents.run import Run
from evomagentic.core.state import RunState, Update
from evomagentic.nodes.outcome import result_of


def finish(state: RunState, run: Run) -> Update:
    """Give the result as a message and as data. A run that stopped without any answer says why instead."""
    result = result_of(state, run)
    about = {"run_id": result.run_id, "status": result.status, "reason": result.reason}
    message = AIMessage(result.answer or result.reason, id=f"evomagentic-{result.run_id}", response_metadata=about)
    return {"messages": [message], "result": result}
