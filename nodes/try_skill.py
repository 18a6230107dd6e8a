"""Let a skill or another learner handle the task before any agent does."""

from evomagentic.agents.tool_loop import work_of
from evomagentic.agents.tools.execution import ToolExecutor, ToolStep
from evomagentic.backends.models.content import text_of
from evomagentic.core.learner import Answer
from evomagentic.core.ledgers import OUTRIGHT, WHOLE_TASK
from evomagentic.core.state import RunState, Update
from evomagentic.core.trace import BY_SKILL
from evomagentic.nodes.act import with_turn
from evomagentic.nodes.check_progress import done_with
from evomagentic.nodes.deliverables import place_files
from evomagentic.runtime.learner_steps import LearnerSteps
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run


async def try_skill(state: RunState, run: Run) -> Update:
    """Let a skill call the user's tools, or take a learner's outright answer. Either goes to `verify` as a turn."""
    steps, made = LearnerSteps(run), list[ToolStep]()
    executor = ToolExecutor(run, OUTRIGHT, run.services.tools)
    while not (action := steps.next()).declined and action.by == BY_SKILL:
        if not (message := steps.take()).tool_calls:
            return answered(run, Answer(text=message.text, work=work_of(made), source=action.source, trusted=True))
        # Its calls join the conversation as a model's would.
        run.stream(message)
        made += (latest := await executor.execute(message.tool_calls, [*state["messages"], *run.messages, message]))
        results = [result for step in latest for result in step.messages]
        for result in results:
            run.stream(result)
        run.messages += [message, *results]
        if all(step.tool and step.tool.return_direct and step.reply.status != "error" for step in latest):
            direct = text_of(latest[-1].reply)
            return answered(run, Answer(text=direct, work=work_of(made), source=action.source, trusted=True))
    steps.leave()
    if not made:
        answer = run.services.learning.answer(run.learning_request())
        return answered(run, answer) if answer else {}
    if action.finished:
        run.used = run.used.model_copy(update={"skill": action.source})
    elif action.reasons:
        run.announce("notice", OUTRIGHT, f"The skill stops here, since {next(iter(action.reasons.values()))}.")
    left = "It made these calls, and left the reply." if action.finished else "It made these calls, and left the rest."
    return with_turn(run, OUTRIGHT, WHOLE_TASK, Report(left, work_of(made), advice=True))


def answered(run: Run, answer: Answer) -> Update:
    """Return the update that sends a learner's answer to `verify`."""
    run.announce("step", OUTRIGHT, answer.source)
    place_files(run, answer.files)
    update = with_turn(run, OUTRIGHT, WHOLE_TASK, Report(answer.text, answer.work))
    used = run.used.model_copy(update={"skill": answer.source})
    return update | done_with(update["turns"][-1].result) | {"trusted": answer.trusted, "used": used}
