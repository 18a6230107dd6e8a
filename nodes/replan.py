"""A new task ledger, after too many stalls."""

from evomagentic.agents.manager import MANAGER, revise_plan
from evomagentic.agents.run import Run
from evomagentic.core.state import RunState, Update, task_ledger
from evomagentic.nodes.plan import announced


def replan(state: RunState, run: Run) -> Update:
    """Ask the manager what went wrong and what to do now. Counting the replan clears the agents' contexts."""
    run.announce("working", MANAGER, "stalled, so planning again")
    ledger = announced(revise_plan(run, task_ledger(state)), run)
    return {"task_ledger": ledger, "progress_ledger": None, "stalls": 0, "replans": state["replans"] + 1}
