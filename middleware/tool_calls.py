"""Guard the tool calls that learners make.

A write is journalled, so that an agent which is resumed after a crash does not repeat it. LangGraph starts a step
before the previous checkpoint is saved. A model's latency usually hides that gap, but a skill answers at once. A
look-up that was made ahead never fails the request, since the agent did not ask for it.
"""

from contextlib import AbstractContextManager
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage, message_to_dict, messages_from_dict
from langgraph.errors import GraphBubbleUp
from pydantic_core import to_jsonable_python

from evomagentic.backends.models.prompt import digest
from evomagentic.backends.storage.journal import Effect
from evomagentic.core.tool_spec import is_read_only
from evomagentic.core.trace import BY_READ_AHEAD
from evomagentic.learning.host import Host
from evomagentic.learning.messages import maker_of
from evomagentic.middleware.approvals import checkpointer_of

_UNKNOWN_END = (
    "This call was cut short by a crash, and may or may not have taken effect. "
    "Find out which before you make it again, and tell the user if you cannot."
)


class LearnersCall:
    """One tool call that a learner asked for. If the journal is down, the call is made without it."""

    def __init__(self, host: Host, request: ToolCallRequest) -> None:
        self._host = host
        self._call = request.tool_call
        progress = request.state.get("learning_progress")
        reads = request.tool and is_read_only(request.tool, host.settings.read_only)
        # Without a checkpointer nothing is ever resumed, and a look-up is best made again.
        is_journalled = progress and checkpointer_of(request.runtime.config) and not reads
        self._run = (progress["namespace"], progress["subject"], progress["run_id"]) if is_journalled else None

    def begin(self) -> ToolMessage | None:
        """Journal the start of the call. If it was made or begun before, return the result to give instead."""
        entry = None
        with self._journalling():
            if self._effect and (entry := self._effect.earlier()) is None:
                self._effect.start()
        if entry is None:
            return None
        if "message" in entry and isinstance(message := messages_from_dict([entry["message"]])[0], ToolMessage):
            return message
        return self._error(_UNKNOWN_END)

    def end(self, result: Any) -> None:
        """Journal the result. A `Command` also changes the state and cannot be replayed, so it stays unfinished."""
        with self._journalling():
            if self._effect and isinstance(result, ToolMessage):
                message = to_jsonable_python(message_to_dict(result), fallback=str, bytes_mode="base64")
                self._effect.withdraw() if result.status == "error" else self._effect.finish("", message=message)

    def failed(self, error: Exception) -> ToolMessage:
        """Remove a call that raised or paused from the journal. Raise its error again, unless read-ahead made it."""
        with self._journalling():
            if self._effect:
                self._effect.withdraw()
        if isinstance(error, GraphBubbleUp) or maker_of(self._call["id"]) != BY_READ_AHEAD:
            raise error
        return self._error(f"Error: {type(error).__name__}: {error}")

    def _error(self, text: str) -> ToolMessage:
        return ToolMessage(text, tool_call_id=self._call["id"], name=self._call["name"], status="error")

    @property
    def _effect(self) -> Effect | None:
        return Effect(self._host.home.journal(self._run[2]), f"effect/{digest(self._call)}") if self._run else None

    def _journalling(self) -> AbstractContextManager[None]:
        return self._host.guard("journal a tool call", self._run and self._host.scratch(self._run).patience)
