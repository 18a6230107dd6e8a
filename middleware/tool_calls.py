"""Guard the tool calls that learners plan.

A write is journalled, so that an agent which is resumed after a crash does not repeat it. LangGraph saves a checkpoint
while the next step is already at work: a model's pause hides that, and a skill makes none. A look-up that was made
ahead never fails the request, since the agent did not ask for it.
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
    """One call. If the journal cannot be used, the call is made as it would be without one."""

    def __init__(self, host: Host, request: ToolCallRequest) -> None:
        self._host = host
        self._call = request.tool_call
        progress = request.state.get("learning_progress")
        reads = request.tool and is_read_only(request.tool, host.settings.read_only)
        # Without a checkpointer nothing is ever resumed, and a look-up is best made again.
        is_journalled = progress and checkpointer_of(request.runtime.config) and not reads
        self._run = (progress["namespace"], progress["subject"], progress["run_id"]) if is_journalled else None

    def begin(self) -> ToolMessage | None:
        """The result to give, if the call has been made or begun before."""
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
        """A `Command` changes the state as well, so it cannot be given again, and its end stays unknown."""
        with self._journalling():
            if self._effect and isinstance(result, ToolMessage):
                message = to_jsonable_python(message_to_dict(result), fallback=str, bytes_mode="base64")
                self._effect.withdraw() if result.status == "error" else self._effect.finish("", message=message)

    def failed(self, error: Exception) -> ToolMessage:
        """The call raised or paused, and whoever makes it again knows that. Only a look-up's error is swallowed."""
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
