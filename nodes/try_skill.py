"""A learner's answer, in place of the team's work."""

from evomagentic.core.ledgers import OUTRIGHT, WHOLE_TASK, ProgressLedger, Turn
from evomagentic.core.state import RunState, Update
from evomagentic.runtime.run import Run


async def try_skill(state: RunState, run: Run) -> Update:
    """Take the first answer that a learner gives. It goes to `verify` as a turn."""
    if (answer := run.services.learning.answer(run.learning_request())) is None:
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
