"""The manager's three calls: plan, assess, replan. Each has a way on when the model's reply cannot be used."""

import re

from evomagentic.agents import forms
from evomagentic.agents.briefing import brief
from evomagentic.agents.run import Run
from evomagentic.core.ledgers import ProgressLedger, Step, TaskLedger, Turn
from evomagentic.core.state import current_turns, results

MANAGER = "manager"

_WORTH_A_REFERENCE = 1500


def make_plan(run: Run) -> TaskLedger:
    roster = run.roster()
    ledger = _plan(run, roster, replan=False)
    return ledger or TaskLedger(steps=[Step(agent=next(iter(roster)), instruction=forms.WHOLE_TASK)])


def revise_plan(run: Run, old: TaskLedger) -> TaskLedger:
    """A new ledger. If it has no steps, the old plan stands."""
    new = _plan(run, run.roster(), replan=True) or old
    return new if new.steps else new.model_copy(update={"steps": old.steps})


def _plan(run: Run, roster: dict[str, str], replan: bool) -> TaskLedger | None:
    old = run.state["task_ledger"]
    prompt = brief(run, "plan", roster=roster, replan=replan, old=old, steps_left=_left(run, old) if old else [])
    schema = forms.plan_schema(roster, replan)
    return run.models.ask_for(MANAGER, prompt, schema, lambda value: forms.read_plan(value, roster, replan))


def assess(run: Run, ledger: TaskLedger) -> ProgressLedger:
    """Where the run stands. It is not done, whatever the manager says, until some agent has a result."""
    roster, turns = run.roster(), current_turns(run.state)
    usable = results(turns)
    long = [turn.number for turn in usable if len(turn.result) > _WORTH_A_REFERENCE or "```" in turn.result]
    left = _left(run, ledger)
    prompt = brief(run, "progress", roster=roster, steps_left=left, long_turn=long[-1] if long else None)
    progress = run.models.ask_for(
        MANAGER, prompt, forms.progress_schema(roster), lambda value: forms.read_progress(value, roster)
    )
    if progress is None or (progress.done and not results(run.state["turns"])):
        step = next_in_plan(ledger, turns)
        onward = turns[-1].ok and step.instruction != turns[-1].instruction
        return ProgressLedger(done=False, in_loop=False, progressing=onward, next_step=step)
    if not progress.done:
        return progress
    return progress.model_copy(update={"answer": _answer(run, progress.answer)})


def _answer(run: Run, given: str) -> str:
    """`@3` stands for the result of turn 3, which spares the manager copying it. No answer means the last result."""
    usable = results(run.state["turns"])
    if reference := re.fullmatch(r"@(\d{1,6})", given):
        return next((turn.result for turn in usable if turn.number == int(reference[1])), usable[-1].result)
    return run.shortened(given) or usable[-1].result


def next_in_plan(ledger: TaskLedger, turns: list[Turn]) -> Step:
    """The first step that no successful turn has taken, or else the last."""
    return ledger.steps[min(_taken(ledger, turns), len(ledger.steps) - 1)]


def _left(run: Run, ledger: TaskLedger) -> list[Step]:
    """Only the manager is shown the plan, and only what the turns do not show already."""
    return ledger.steps[_taken(ledger, current_turns(run.state)) :] if len(ledger.steps) > 1 else []


def _taken(ledger: TaskLedger, turns: list[Turn]) -> int:
    taken = 0
    for turn in turns:
        taken += taken < len(ledger.steps) and turn.ok and turn.agent == ledger.steps[taken].agent
    return taken
