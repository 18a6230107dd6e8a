"""Write the first task ledger."""

from evomagentic.agents.manager import MANAGER, make_plan
from evomagentic.core.ledgers import TaskLedger, steps_in_words
from evomagentic.core.state import RunState, Update
from evomagentic.runtime.run import Run


async def plan(state: RunState, run: Run) -> Update:
    """Ask the manager for the facts and the steps."""
    run.announce("working", MANAGER, "planning")
    return {"task_ledger": announced(await make_plan(run), run), "progress_ledger": None}


def announced(ledger: TaskLedger, run: Run) -> TaskLedger:
    run.announce("plan", MANAGER, steps_in_words(ledger.steps))
    return ledger
