"""Calls that reach outside the run. Each is journalled before it starts, so that none is made twice."""

from collections.abc import Callable

from langgraph.errors import GraphBubbleUp

from evomagentic.backends.storage.journal import Journal
from evomagentic.core.errors import QuestionError
from evomagentic.runtime.run import Run

RETRY = "retry"
DONE = "done"


class NotDoneError(Exception):
    """The call was refused before it had any effect."""


def at_most_once(run: Run, key: str, what: str, call: Callable[[], str]) -> tuple[str, bool]:
    """The call's result, and whether it was made earlier. A call that may or may not have happened is a question."""
    entry = run.journal.get(key)
    if entry and "result" in entry:
        return entry["result"], True
    if entry:
        how = f"failed ({entry['error']})" if "error" in entry else "was cut short"
        raise QuestionError(
            f"{what} {how}, and may or may not have taken effect. "
            f"Answer '{DONE}' if it did, '{RETRY}' to make it again, or give its result.",
            key,
        )
    run.journal.put(key, {"started": True})
    try:
        result = call()
    except (NotDoneError, GraphBubbleUp):
        # LangGraph runs a call that was interrupted for a person's answer again, by design.
        run.journal.put(key, None)
        raise
    except Exception as error:
        run.journal.put(key, {"error": type(error).__name__})
        raise
    run.journal.put(key, {"result": result})
    return result, False


def settle(journal: Journal, key: str, answer: str) -> None:
    """Record a person's word on a call whose end was unknown."""
    word = answer.strip().lower().rstrip(".")
    result = "The user confirms that the call took effect." if word == DONE else f"The user says: {answer}"
    journal.put(key, None if word == RETRY else {"result": result})
