"""End a run: write it to the log, and return its result."""

from collections.abc import Sequence

from evomagentic.agents.tester import changed
from evomagentic.backends.storage.erasure import erase_choices, erase_runs
from evomagentic.core.clipping import clip, storable
from evomagentic.core.episode import Episode, Outcome
from evomagentic.core.errors import StorageError
from evomagentic.core.result import FINAL, Result
from evomagentic.core.state import RunState, Update
from evomagentic.nodes.deliverables import delivered
from evomagentic.nodes.result import message_of, result_of, transcript_of
from evomagentic.runtime.run import Run

_LONGEST_TASK, _LONGEST_ANSWER = 50_000, 8000


async def finish(state: RunState, run: Run) -> Update:
    """Return the result as a message and as data. If there is no answer, the message gives the reason."""
    result = result_of(state, run)
    if state["stop"] and not state["workspace_digest"]:  # The run stopped during intake.
        return {"messages": [message_of(result)], "result": result}
    if result.status in FINAL:
        # Here and not in `learn`, so that no crash leaves a run that is recorded as finished out of the log.
        _log_episode(state, run, result, run.changes.changed())
    text, result = result.answer or result.reason, delivered(result, run)
    if run.task.workspace and run.changes.is_aside:
        text += "\n\nThe check has not passed, so these changes are not in the workspace."
    return {
        "messages": [message_of(result, text, state.get("reply_id") if result.status == "done" else None)],
        "result": result,
    }


def _log_episode(state: RunState, run: Run, result: Result, files: Sequence[str]) -> None:
    settings, services = run.settings, run.services
    with services.learning.guard("", "record the run", run.notify, but=StorageError):
        if not services.home.runs.has(result.run_id):
            # The run was forgotten while it ran, so erase what it has written since.
            erase_runs(services.home, settings.namespace, [result.run_id])
            erase_choices(services.home, result.run_id)
            return
        reached_out = run.journal.has("outside")
        episode = Episode(
            run_id=result.run_id,
            task=clip(run.task.text, _LONGEST_TASK),
            typing=run.task_type,
            status=result.status,
            answer=clip(result.answer, _LONGEST_ANSWER),
            transcript=transcript_of(state).without_recollections(),
            usage=result.usage,
            used=result.used,
            self_contained=not (state["surroundings"] or reached_out or len(run.conversation) > 1 or run.media),
            disturbed=run.journal.has("outside/broken"),
            standalone=run.standalone and not reached_out and not changed(run),
            folder=state["folder_id"],
            attachments=tuple(state["attachments"]),
        )
        trace = run.trace()
        was_rejected = any(turn.verdict and not turn.verdict.passed for turn in state["turns"])
        ending = {"reply": result.answer, "reply_by": "" if was_rejected else trace.reply_by}
        trace = trace.model_copy(update={**ending, "files": tuple(map(storable, files))})
        services.learning.record(settings, episode, trace, _outcome(state))


def _outcome(state: RunState) -> Outcome | None:
    """Turn the last verdict into an outcome. Trusting a skill is no evidence, nor is an unreliable critic's pass."""
    if not state["turns"] or (verdict := state["turns"][-1].verdict) is None or verdict.by == "skill":
        return None
    if not (verdict.vouches or verdict.tested):
        return None
    return Outcome(good=verdict.passed, source="check" if verdict.by == "check" else "critic")
