"""A learner's answer, in place of the team's work."""

from evomagentic.agents.consulting import consult
from evomagentic.agents.run import Run
from evomagentic.core.learner import Answer, Learner, Situation
from evomagentic.core.ledgers import OUTRIGHT, WHOLE_TASK, ProgressLedger, Turn
from evomagentic.core.state import RunState, Update


def try_skill(state: RunState, run: Run) -> Update:
    """Take the first answer that a learner gives. It goes to `verify` as a turn."""
    if (answer := next(consult(run, "answer", _ask), None)) is None:
        return {}
    text = run.shortened(answer.text)
    turn = Turn(number=1, plan=0, agent=OUTRIGHT, instruction=WHOLE_TASK, work=run.shortened(answer.work), result=text)
    run.announce("step", OUTRIGHT, answer.source)
    run.announce("turn", OUTRIGHT, text)
    return {
        "turns": [turn],
        "progress_ledger": ProgressLedger(done=True, in_loop=False, progressing=True, answer=text),
        "trusted": answer.trusted,
        "used": run.used.model_copy(update={"skill": answer.source}),
    }


def _ask(learner: Learner, situation: Situation) -> Answer | None:
    if (given := learner.answer(situation)) is None:
        return None
    answer = Answer.model_validate(given)
    return answer.model_copy(update={"source": answer.source or learner.name}) if answer.text.strip() else None
