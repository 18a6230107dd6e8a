"""The end of a run."""

from evomagentic.core.result import FINAL
from evomagentic.core.state import RunState, Update
from evomagentic.nodes.deliverables import delivered
from evomagentic.nodes.episode import log_episode
from evomagentic.nodes.result import message_of, result_of
from evomagentic.runtime.run import Run


async def finish(state: RunState, run: Run) -> Update:
    """Give the result as a message and as data. A run that stopped without any answer says why instead."""
    result = result_of(state, run)
    if state["stop"] and not state["workspace_digest"]:  # It stopped while it took its files in.
        return {"messages": [message_of(result)], "result": result}
    if result.status in FINAL:
        # Here and not in `learn`, so that no crash leaves a run that is recorded as finished out of the log.
        log_episode(state, run, result, run.changes.changed())
    text, result = result.answer or result.reason, delivered(result, run)
    if run.task.workspace and run.changes.is_aside:
        text += "\n\nThe check has not passed, so these changes are not in the workspace."
    return {
        "messages": [message_of(result, text, state.get("reply_id") if result.status == "done" else None)],
        "result": result,
    }
