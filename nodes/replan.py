"""A new task ledger, after too many stalls."""

from evomagentic.agents.manager import MANAGER, revise_plan
from evomagentic.agents.prompting import say
from evomagentic.core.clipping import clip
from evomagentic.core.state import RunState, Stop, Update, task_ledger
from evomagentic.nodes.plan import announced
from evomagentic.runtime.questions import ask, is_no
from evomagentic.runtime.run import Run


async def replan(state: RunState, run: Run) -> Update:
    """Ask the manager what went wrong and what to do now. Raising `replans` also clears the agents' contexts."""
    told = state.get("told", [])
    if run.settings.asks and state["replans"] >= min(run.settings.max_replans, 1):
        turn = state["turns"][-1]
        advice = ask(run, "help", state["replans"], say("stuck", turn=turn, result=clip(turn.result, 1000)))
        if is_no(advice):
            return {"stop": Stop(status="incomplete", reason="The team stalled, and the user stopped it.")}
        run.note_outside()
        told = [*told, advice] if advice else told
        run.state = {**state, "told": told}
    run.announce("working", MANAGER, "stalled, so planning again")
    ledger = announced(await revise_plan(run, task_ledger(state)), run)
    return {"task_ledger": ledger, "progress_ledger": None, "stalls": 0, "replans": state["replans"] + 1, "told": told}
