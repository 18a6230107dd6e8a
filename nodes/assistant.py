"""The assistant tries the whole task alone, before the manager is involved."""

from evomagentic.agents.assistant import assist
from evomagentic.agents.critic_record import critic_judges_assistant
from evomagentic.core.learner import Answer
from evomagentic.core.ledgers import ASSISTANT, WHOLE_TASK
from evomagentic.core.state import RunState, Update
from evomagentic.core.trace import BY_SKILL
from evomagentic.learning.steps import Steps
from evomagentic.nodes.act import with_turn
from evomagentic.nodes.check_progress import done_with, not_done
from evomagentic.nodes.try_skill import answered
from evomagentic.runtime.run import Run
from evomagentic.runtime.tracing import steps_in


async def assistant(state: RunState, run: Run) -> Update:
    """Let the assistant work. Its reply goes to `verify`. Without one, the manager takes over from what it did."""
    run.announce("step", ASSISTANT, WHOLE_TASK)
    # A reply that may yet be rejected or reshaped is not streamed.
    judged = run.task.check or run.services.response_format or critic_judges_assistant(run)
    attempt = await assist(run, stream=not judged)
    steps = steps_in(run.journal)
    if steps != Steps():
        used = steps.used(run.trace(), run.used)
        # If the team takes over, no learner has served the request, but the reads that were made ahead still count.
        answers = attempt.report.ok and not attempt.report.advice
        run.used = used if answers else run.used.model_copy(update={"read_ahead": used.read_ahead})
    if steps.reply_by == BY_SKILL and run.used.skill:
        return answered(
            run, Answer(text=attempt.report.result, work=attempt.report.work, source=run.used.skill, trusted=True)
        )
    update = with_turn(run, ASSISTANT, WHOLE_TASK, attempt.report)
    if not attempt.report.ok or attempt.report.advice:
        return update | not_done({**state, "turns": update["turns"]}, run.settings, 0)
    return update | done_with(update["turns"][-1].result) | {"reply_id": attempt.streamed_as}
