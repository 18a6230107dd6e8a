"""Keep calls with side effects from being repeated by accident. Each is journalled before it starts.

A model that can see an earlier call and asks for it again, as in polling, gets a new call. After a retry, a resume, a
replan or a rejection it may not see the earlier call. Then it gets that call's result, and may ask again.
"""

import itertools
import json
from collections.abc import Callable, Mapping
from typing import Any

from evomagentic.backends.models.prompt import digest
from evomagentic.backends.storage.journal import Effect, Journal
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import QuestionError
from evomagentic.core.ledgers import Turn
from evomagentic.core.state import current_turns
from evomagentic.runtime.run import Run

RETRY = "retry"
DONE = "done"


class NotDoneError(Exception):
    """The call was refused before it had any effect."""


class SideEffects:
    """Matches the calls that an agent asks for in one turn with those that the run has already made."""

    def __init__(self, run: Run) -> None:
        self._run = run
        shown = {turn.number: turn for turn in _turns_in_view(run)}
        self._seen = {
            entry["effect"]
            for entry in run.actions
            if (turn := shown.get(entry.get("turn", 0))) and entry.get("effect") and entry["shown_as"] in turn.work
        }

    def claim(self, identity: object) -> str:
        """Return a call's journal key: that of the first identical call that the agent has not seen, or a new one."""
        first = f"effect/{digest(identity)}"
        keys = itertools.chain([first], (f"{first}/{number}" for number in itertools.count(2)))
        self._seen.add(key := next(key for key in keys if key not in self._seen))
        return key

    def release(self, key: str) -> None:
        """Give up the key of a call that failed, so that asking for it again counts as a retry."""
        self._seen.discard(key)


def _turns_in_view(run: Run) -> list[Turn]:
    """Return the successful turns under the current plan and since the last rejection."""
    turns = current_turns(run.state)
    rejected = max((turn.number for turn in turns if turn.verdict), default=0)
    return [turn for turn in turns if turn.number > rejected and turn.ok and not turn.advice]


def earlier_result(run: Run, key: str, what: str) -> str | None:
    """Return the call's journalled result, or None if it was never made. If it may have been, ask the person."""
    if (entry := Effect(run.journal, key).earlier()) is None:
        return None
    if "result" in entry:
        return str(entry["result"])
    how = f"failed ({entry['error']})" if "error" in entry else "was cut short"
    raise QuestionError(
        f"{what} {how}, and may or may not have taken effect. "
        f"Answer '{DONE}' if it did, '{RETRY}' to make it again, or give its result.",
        key,
    )


def at_most_once(run: Run, key: str, what: str, call: Callable[[], str]) -> str:
    """Make a blocking call, unless it has been made under this key."""
    if (result := earlier_result(run, key, what)) is not None:
        return result
    (effect := Effect(run.journal, key)).start()
    try:
        result = call()
    except NotDoneError:
        effect.withdraw()
        raise
    except Exception as error:
        effect.fail(type(error).__name__)
        raise
    effect.finish(result)
    return result


def settle(journal: Journal, key: str, answer: str) -> None:
    """Record a person's answer about a call that may or may not have taken effect."""
    word = answer.strip().lower().rstrip(".")
    result = "The user confirms that the call took effect." if word == DONE else f"The user says: {answer}"
    effect = Effect(journal, key)
    effect.withdraw() if word == RETRY else effect.finish(result)


def describe_call(name: str, arguments: Mapping[str, Any], limit: int = 200) -> str:
    """A call in one line, as in `refund(order=7)`."""
    values = {name: json.dumps(value, ensure_ascii=False, default=str) for name, value in arguments.items()}
    return f"{name}({', '.join(f'{key}={one_line(value, limit)}' for key, value in values.items())})"
