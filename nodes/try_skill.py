"""A learner's handling of the task, in place of any agent's work."""

import itertools

from langchain_core.messages import AIMessage, ToolCall

from evomagentic.agents.tool_loop import work_of
from evomagentic.agents.tools.execution import ToolExecutor, ToolStep
from evomagentic.backends.models.prompt import digest
from evomagentic.core.learner import Action, Answer, PlannedCall
from evomagentic.core.ledgers import OUTRIGHT, WHOLE_TASK, ProgressLedger
from evomagentic.core.state import RunState, Update
from evomagentic.core.usage import Usage
from evomagentic.nodes.act import with_turn
from evomagentic.nodes.deliverables import place_files
from evomagentic.runtime.member import Report
from evomagentic.runtime.run import Run
from evomagentic.runtime.tracing import trace_of


async def try_skill(state: RunState, run: Run) -> Update:
    """Let a skill call the user's tools, or take a learner's outright answer. Either goes to `verify` as a turn."""
    action, steps = await _act(run) if run.services.tools and not run.media else (None, [])
    work = work_of(steps)
    if action and action.reply is not None:
        return _answered(run, Answer(text=action.reply, work=work, source=action.source, trusted=True))
    if action:
        run.announce("notice", OUTRIGHT, f"The skill {action.source} does not take this task, since {action.reason}.")
    if steps:
        return with_turn(
            run, OUTRIGHT, WHOLE_TASK, Report("It made these calls, and left the rest.", work, advice=True)
        )
    answer = run.services.learning.answer(run.learning_request())
    return _answered(run, answer) if answer else {}


def _answered(run: Run, answer: Answer) -> Update:
    run.announce("step", OUTRIGHT, answer.source)
    place_files(run, answer.files)
    update = with_turn(run, OUTRIGHT, WHOLE_TASK, Report(answer.text, answer.work))
    done = ProgressLedger(done=True, in_loop=False, progressing=True, answer=update["turns"][-1].result)
    used = run.used.model_copy(update={"skill": answer.source})
    return update | {"progress_ledger": done, "trusted": answer.trusted, "used": used}


async def _act(run: Run) -> tuple[Action | None, list[ToolStep]]:
    """Make a skill's calls, one at a time, until it replies or declines. Gives its last step, and the calls made."""
    if not run.services.learning.having("act"):
        return None, []
    executor, steps, action = ToolExecutor(run, OUTRIGHT, run.services.tools), list[ToolStep](), None
    for number in itertools.count():
        if (action := _next_action(run, f"skill/{number}", action)) is None or not action.calls:
            break
        for planned in action.calls:
            steps.append(await _call(run, executor, planned, len(steps)))
            if steps[-1].reply.status == "error":
                break
    return action, steps


def _next_action(run: Run, key: str, previous: Action | None) -> Action | None:
    """A step with calls is journalled, so that a run which is resumed goes on as it began."""
    if stored := run.journal.get(key):
        run.meter.usage |= {role: Usage(**usage) for role, usage in stored["usage"].items()}
        return Action(**stored["action"])
    action = run.services.learning.act(run.learning_request(), trace_of(run), run.services.tool_specs, previous)
    if action and action.calls:
        usage = {role: usage.model_dump() for role, usage in run.meter.usage.items()}
        run.journal.put(key, {"action": action.model_dump(mode="json"), "usage": usage})
    return action


async def _call(run: Run, executor: ToolExecutor, planned: PlannedCall, number: int) -> ToolStep:
    """It joins the conversation as a model's call would."""
    name = digest([run.state["run_id"], number])
    call = ToolCall(name=planned.name, args=planned.args, id=f"call_{name[:24]}")
    run.stream(message := AIMessage("", tool_calls=[call], id=f"evomagentic-{name}"))
    (step,) = await executor.execute(message.tool_calls, [*run.state["messages"], *run.messages, message])
    for result in step.messages:
        run.stream(result)
    run.messages += [message, *step.messages]
    return step
