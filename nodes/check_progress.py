"""Fill in the progress ledger after every turn, count stalls, and stop a run that has no rounds or replans left."""

import re

from evomagentic.agents.manager import MANAGER, answer_of_one_step, assess
from evomagentic.core.ledgers import ProgressLedger, Turn
from evomagentic.core.settings import Settings
from evomagentic.core.state import RunState, Stop, Update, current_turns, task_ledger
from evomagentic.runtime.run import Run


async def check_progress(state: RunState, run: Run) -> Update:
    """Ask the manager where the run stands, and count a stall when it is going nowhere."""
    if answer := answer_of_one_step(run, task_ledger(state)):
        return done_with(answer)
    run.announce("working", MANAGER, "checking progress")
    ledger = await assess(run, task_ledger(state))
    if ledger.done:
        return {"progress_ledger": ledger}
    stalled = ledger.in_loop or not ledger.progressing or _repeats(current_turns(state))
    stalls = state["stalls"] + 1 if stalled else max(state["stalls"] - 1, 0)
    return {"progress_ledger": ledger, **not_done(state, run.settings, stalls)}


def done_with(answer: str) -> Update:
    """Return the update that sends an answer to `verify` without asking the manager."""
    return {"progress_ledger": ProgressLedger(done=True, in_loop=False, progressing=True, answer=answer)}


def _repeats(turns: list[Turn]) -> bool:
    """Whether the last turn repeats the instruction or the result of an earlier turn by the same agent."""
    *earlier, last = turns
    return any(
        _words(turn.instruction) == _words(last.instruction) or (turn.work, turn.result) == (last.work, last.result)
        for turn in earlier
        if turn.agent == last.agent
    )


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def not_done(state: RunState, settings: Settings, stalls: int) -> Update:
    """Return the update for an unfinished run: its stall count, and a stop if it has no round or replan left."""
    if len(state["turns"]) >= settings.max_rounds:
        reason = f"The run reached its limit of rounds, {settings.max_rounds} (--max-rounds)."
    elif stalls > settings.max_stalls and state["replans"] >= settings.max_replans and not settings.asks:
        reason = (
            f"The team stalled, and the run had reached its limit of replans, {settings.max_replans} (--max-replans)."
        )
    else:
        return {"stalls": stalls}
    return {"stalls": stalls, "stop": Stop(status="incomplete", reason=reason)}
