"""Choose the agent that acts next."""

from evomagentic.agents.custom_agent import CustomAgent
from evomagentic.agents.manager import next_in_plan
from evomagentic.agents.prompting import say
from evomagentic.agents.team import BUILT_IN
from evomagentic.core.errors import InputError
from evomagentic.core.ledgers import ASSISTANT, OUTRIGHT, WHOLE_TASK, Step, Turn, Verdict
from evomagentic.core.state import RunState, Update, current_turns, latest_verdict, task_ledger
from evomagentic.runtime.run import Run


async def route(state: RunState, run: Run) -> Update:
    """Propose the next step: fixing a rejected answer, else the manager's choice, else the plan's next step."""
    turns, progress = current_turns(state), state["progress_ledger"]
    if (verdict := latest_verdict(state)) and turns[-1].agent != ASSISTANT:
        step = Step(agent=_fixer(verdict, turns, run), instruction=say("put_right", turn=turns[-1].number))
    elif progress and progress.next_step:
        step = progress.next_step
    else:
        step = next_in_plan(task_ledger(state), turns)
        if step.instruction == WHOLE_TASK and any(turn.agent in (ASSISTANT, OUTRIGHT) and turn.work for turn in turns):
            step = Step(agent=step.agent, instruction=say("the_rest"))
    if step.agent not in run.services.team:
        raise InputError(f"This run needs the agent {step.agent}, which is no longer on the team. Add it again.")
    return {"step": step, "proposed": None}


def _fixer(verdict: Verdict, turns: list[Turn], run: Run) -> str:
    """Choose who fixes a rejected answer: its author, or the coder if a built-in agent's work failed its tests.

    A user's agent that might repeat a side effect is not run again, and a built-in agent takes its place.
    """
    author = next((turn.agent for turn in reversed(turns) if not turn.advice), turns[-1].agent)
    team = run.services.team
    if isinstance(member := team.get(author), CustomAgent) and not member.can_redo(turns[-1]):
        return next((name for name in ("researcher", "coder") if team.get(name) in BUILT_IN), author)
    tests_failed = verdict.by in ("check", "tester")
    return "coder" if tests_failed and "coder" in team and team.get(author) in BUILT_IN else author
