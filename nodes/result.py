"""Read a run's result and transcript off its state."""

from typing import Any

from langchain_core.messages import AIMessage

from evomagentic.core.ledgers import Transcript, Verdict
from evomagentic.core.result import Result, Used
from evomagentic.core.state import RunState, Stop, results
from evomagentic.core.usage import total
from evomagentic.runtime.run import Run


def result_of(state: RunState, run: Run) -> Result:
    """Return the result that the run would have if it ended now."""
    verdict = state["turns"][-1].verdict if state["turns"] else None
    passed = verdict if verdict and verdict.passed else None
    stop = Stop(status="done", reason=_why(passed, state)) if passed else state["stop"]
    answer = run.files.whole(passed.answer if passed else _best_answer(state))
    form = run.services.response_format
    return Result(
        run_id=state["run_id"],
        status=stop.status if stop else "incomplete",
        answer=answer,
        reason=stop.reason if stop else "The run has not finished.",
        verified_by=_verifier(passed) if passed else None,
        correct=verdict.passed if verdict and verdict.by == "check" else None,
        rounds=len(state["turns"]),
        replans=state["replans"],
        usage=total(state["usage"].values()),
        usage_by_role=state["usage"],
        used=state.get("used") or Used(),
        data=form.model_validate_json(answer) if form and stop and stop.status == "done" else None,
    )


def message_of(result: Result, text: str = "", message_id: str | None = None) -> AIMessage:
    about = result.model_dump(include={"run_id", "status", "reason", "sources", "verified_by"})
    return AIMessage(
        text or result.answer or result.reason, id=message_id or f"evomagentic-{result.run_id}", response_metadata=about
    )


def _why(verdict: Verdict, state: RunState) -> str:
    if verdict.by == "check":
        return f"The check passed: {state['task'].check}"
    if verdict.by == "skill":
        return f"The skill {verdict.reason}"
    if verdict.by == "tester":
        return "The tester's check of the files passed."
    if not (verdict.vouches or verdict.tested):
        return "The critic passed it, but has passed wrong answers here as often as right ones."
    return f"The critic passed it. {verdict.reason}".strip()


def _verifier(verdict: Verdict) -> Any:
    return "tester" if verdict.tested else verdict.by if verdict.vouches else None


def _best_answer(state: RunState) -> str:
    """Return the latest answer from the manager, or else the latest result from an agent."""
    progress = state["progress_ledger"]
    if progress and progress.done:
        return progress.answer
    for turn in reversed(state["turns"]):
        if turn.verdict:
            return turn.verdict.answer
        if results([turn]):
            return turn.result
    return ""


def transcript_of(state: RunState) -> Transcript:
    return Transcript(task_ledger=state["task_ledger"], progress_ledger=state["progress_ledger"], turns=state["turns"])
