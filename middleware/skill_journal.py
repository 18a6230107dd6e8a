"""Journal a skill's writes, so that an agent which is resumed after a crash repeats none of them.

LangGraph saves a checkpoint while the next step is already at work. A model's pause hides that, and a skill makes none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage, message_to_dict, messages_from_dict
from pydantic_core import to_jsonable_python

from evomagentic.agents.tools.tool_node import is_read_only
from evomagentic.backends.models.prompt import digest
from evomagentic.backends.storage.journal import STARTED
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.learning.hosted_runs import SKILL_CALL
from evomagentic.middleware.approvals import checkpointer_of
from evomagentic.middleware.host import Host
from evomagentic.skills.procedures.runs import is_look_up

_UNKNOWN_END = (
    "This call was cut short by a crash, and may or may not have taken effect. "
    "Find out which before you make it again, and tell the user if you cannot."
)


def is_journalled(request: ToolCallRequest) -> bool:
    """Without a checkpointer nothing is ever resumed, and a look-up is best made again."""
    call = request.tool_call
    if not (call["id"] or "").startswith(SKILL_CALL) or checkpointer_of(request.runtime.config) is None:
        return False
    return not is_look_up(ToolSpec(name=call["name"], read_only=bool(request.tool and is_read_only(request.tool))))


class JournalledCall:
    """One call. If the journal cannot be used, the call is made as it would be without one."""

    def __init__(self, host: Host, request: ToolCallRequest) -> None:
        self._host = host
        self._request = request
        self._key = f"effect/{digest(request.tool_call)}"

    def begin(self) -> ToolMessage | None:
        """The result to give, if the call has been made or begun before."""
        call, entry = self._request.tool_call, None
        with self._journal() as journal:
            if journal and (entry := journal.get(self._key)) is None:
                journal.put(self._key, STARTED)
        if entry is None:
            return None
        if "message" in entry and isinstance(message := messages_from_dict([entry["message"]])[0], ToolMessage):
            return message
        return ToolMessage(_UNKNOWN_END, tool_call_id=call["id"], name=call["name"], status="error")

    def end(self, result: Any) -> None:
        """With None, the call raised or paused, and whoever makes it again knows that."""
        if result is not None and not isinstance(result, ToolMessage):
            return  # A `Command` changes the state as well, so it cannot be given again.
        stored = result and to_jsonable_python(message_to_dict(result), fallback=str, bytes_mode="base64")
        with self._journal() as journal:
            if journal:
                journal.put(self._key, {"message": stored} if result and result.status != "error" else None)

    @contextmanager
    def _journal(self) -> Iterator[Any]:
        progress = self._request.state.get("learning_progress")
        with self._host.guard("journal a tool call"):
            yield self._host.home.journal(progress["run_id"]) if progress and self._host.is_up else None
