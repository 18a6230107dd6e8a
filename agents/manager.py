"""The manager's three calls: plan, assess, replan. Each has a fallback for when the model's reply cannot be used."""

import re
from collections.abc import Sequence

from evomagentic.agents import output_schemas
from evomagentic.agents.prompting import brief
from evomagentic.core.grading import stated_answer
from evomagentic.core.ledgers import (
    ASSISTANT,
    OUTRIGHT,
    WHOLE_TASK,
    ProgressLedger,
    Step,
    TaskLedger,
    Turn,
    steps_in_words,
)
from evomagentic.core.state import current_turns, results
from evomagentic.runtime.run import Run

MANAGER = "manager"

_WORTH_A_REFERENCE = 1500
# Asked whether the task is complete, a small model sometimes gives its reply to that as the answer.
_ONLY_SAYS_DONE = re.compile(
    r"(?:yes\W+)?(?:the )?(?:whole |entire )?task (?:is|was|has been) (?:now |fully )?(?:completed?|done|finished)\W*",
    re.IGNORECASE,
)


async def make_plan(run: Run) -> TaskLedger:
    roster = run.roster()
    ledger = await _plan(run, roster, old=None)
    return ledger or TaskLedger(steps=[Step(agent=next(iter(roster)), instruction=WHOLE_TASK)])


async def revise_plan(run: Run, old: TaskLedger) -> TaskLedger:
    """Ask for a new task ledger. If it has no steps, the old steps are kept."""
    new = await _plan(run, run.roster(), old) or old
    return new if new.steps else new.model_copy(update={"steps": old.steps})


async def amend_plan(run: Run, shown: TaskLedger, wishes: Sequence[str]) -> TaskLedger:
    """Rewrite a plan's steps to follow the user's wishes, keeping the ledger's facts."""
    new = await _plan(run, run.roster(), None, wishes, steps_in_words(shown.steps))
    return shown.model_copy(update={"steps": new.steps}) if new else shown


async def _plan(
    run: Run, roster: dict[str, str], old: TaskLedger | None, wishes: Sequence[str] = (), shown: str = ""
) -> TaskLedger | None:
    replan = old is not None
    left, advice = (_steps_left(run, old), []) if old else ([], [] if wishes else run.advice_for(MANAGER))
    suggested = next((one.agent for one in advice if one.agent in roster), None)
    roster = {suggested: roster[suggested], **roster} if suggested else roster
    about = {"old": old, "steps_left": left, "advice": advice, "suggested": suggested, "wishes": wishes, "shown": shown}
    full = run.settings.team == "full"
    prompt = brief(run, "plan", roster=roster, replan=replan, full=full, **about)
    schema = output_schemas.plan_schema(roster, replan, full)
    return await run.models.ask_for(
        MANAGER, prompt, schema, lambda value: output_schemas.read_plan(value, roster, replan)
    )


def answer_of_one_step(run: Run, ledger: TaskLedger) -> str | None:
    """If the plan was one agent for the whole task and that went well, its result is the answer, with no call.

    The full team takes no such shortcut.
    """
    if run.settings.team == "full":
        return None
    turns = [turn for turn in current_turns(run.state) if turn.agent not in (ASSISTANT, OUTRIGHT)]
    # What was done before a hand-over belongs in the answer too, and only the manager can put the two together.
    if any(turn.advice and turn.work for turn in current_turns(run.state) if turn not in turns):
        return None
    if not (ledger.is_one_step and len(turns) == 1 and results(turns)):
        return None
    whole = run.files.whole(turns[0].result)
    return run.shortened(stated_answer(whole) or whole)


async def assess(run: Run, ledger: TaskLedger) -> ProgressLedger:
    """Write the progress ledger. The run is not done, whatever the manager says, until some agent has a result."""
    roster, turns = run.roster(), current_turns(run.state)
    usable = {turn.number: turn.result for turn in results(run.state["turns"])}
    long = [turn.number for turn in results(turns) if len(turn.result) > _WORTH_A_REFERENCE or "```" in turn.result]
    prompt = brief(run, "progress", roster=roster, steps_left=_steps_left(run, ledger), long_turns=long)
    schema = output_schemas.progress_schema(roster, long)
    progress = await run.models.ask_for(
        MANAGER, prompt, schema, lambda value: output_schemas.read_progress(value, roster, usable)
    )
    if progress is None or (progress.done and not usable):
        step = next_in_plan(ledger, turns)
        onward = turns[-1].ok and step.instruction != turns[-1].instruction
        return ProgressLedger(done=False, in_loop=False, progressing=onward, next_step=step)
    if not progress.done:
        return progress
    given = "" if _ONLY_SAYS_DONE.fullmatch(progress.answer) else progress.answer
    answer = run.shortened(run.files.whole(given)) or usable[max(usable)]
    return progress.model_copy(update={"answer": answer})


def next_in_plan(ledger: TaskLedger, turns: list[Turn]) -> Step:
    """The first step that no successful turn has taken, or else the last."""
    return ledger.steps[min(_steps_taken(ledger, turns), len(ledger.steps) - 1)]


def _steps_left(run: Run, ledger: TaskLedger) -> list[Step]:
    """Return the steps to show the manager: those that no turn has taken yet."""
    return ledger.steps[_steps_taken(ledger, current_turns(run.state)) :] if len(ledger.steps) > 1 else []


def _steps_taken(ledger: TaskLedger, turns: list[Turn]) -> int:
    taken = 0
    for turn in turns:
        agent = turn.instead_of if turn.instead_of and not turn.advice else turn.agent
        taken += taken < len(ledger.steps) and turn.ok and agent == ledger.steps[taken].agent
    return taken
