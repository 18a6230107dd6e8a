"""The progress ledger, after every turn."""

from evomagentic.agents.manager import MANAGER, answer_of_one_step, assess
from evomagentic.core.ledgers import ProgressLedger
from evomagentic.core.state import RunState, Update, current_turns, task_ledger
from evomagentic.nodes.stalls import going_on, repeats
from evomagentic.runtime.run import Run


async def check_progress(state: RunState, run: Run) -> Update:
    """Ask the manager where the run stands, and count a stall when it is going nowhere."""
    if answer := answer_of_one_step(run, task_ledger(state)):
        return {"progress_ledger": ProgressLedger(done=True, in_loop=False, progressing=True, answer=answer)}
    run.announce("working", MANAGER, "checking progress")
    ledger = await assess(run, task_ledger(state))
    if ledger.done:
        return {"progress_ledger": ledger}
    stalled = ledger.in_loop or not ledger.progressing or repeats(current_turns(state))
    stalls = state["stalls"] + 1 if stalled else max(state["stalls"] - 1, 0)
    return {"progress_ledger": ledger, **going_on(state, run.settings, stalls)}
