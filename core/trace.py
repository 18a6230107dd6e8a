"""A trace: a conversation up to one request, with all that was done about it, whichever host or file it came from."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.usage import Usage

BY_SKILL, BY_READ_AHEAD, BY_POLICY = "skill", "read_ahead", "policy"
"""A call's `agent` when no model asked for it."""


class TracedCall(BaseModel, frozen=True):
    """One tool call, with its whole arguments and its whole result."""

    name: str
    args: dict[str, Any] = {}
    result: str = ""
    """The text that the model was given. A result in several parts is a JSON list of them."""
    reference: str | None = None
    """The key of a large result, which is stored apart and leaves `result` empty. `Traces.whole` reads it back."""
    status: Literal["ok", "error", "refused"] = "ok"
    approved: bool | None = None
    """A person's answer, if the call waited for approval."""
    read_only: bool = False
    """The tool declares that it has no side effects."""
    built_in: bool = False
    """Whether the tool is one of the team's own file, sandbox and web tools."""
    agent: str = ""
    """Who made the call."""
    turn: int = 0
    """The number of the turn that made it."""
    step: int | None = None
    """The number of the message that asked for it, from 0 after each request. Calls with one number were sent together.

    None if that was not recorded, as before format 6.
    """
    declared: tuple[str, ...] | None = None
    """The argument names in the tool's schema. None if there is no such tool, or if a learner lent it."""


class TracedProgram(BaseModel, frozen=True):
    """One program that ran in the sandbox."""

    code: str
    output: str = ""
    ok: bool = True
    agent: str = ""
    turn: int = 0


class TracedMessage(BaseModel, frozen=True):
    """A message of the conversation that came before the request."""

    role: Literal["user", "assistant", "tool"]
    """`tool` occurs only in traces from before format 6, which kept results without their calls."""
    text: str
    calls: tuple[TracedCall, ...] = ()
    """The calls that an assistant's message made, with their results."""


class ModelCall(BaseModel, frozen=True):
    """One call of the agent's model."""

    model: str = ""
    usage: Usage = Usage()
    step: int = 0
    """The number of the message that it gave."""
    text: str = ""
    """What it said beside its tool calls."""
    cheap: bool = False
    """The cheap model was asked. If its try failed, the main model's call follows with the same `step`."""


class Trace(BaseModel, frozen=True):
    """A request, all that was done about it, and the reply."""

    run_id: str
    request: str
    time: datetime
    """The clock as the run saw it."""
    subject: str | None = None
    instructions: tuple[str, ...] = ()
    """The system messages, and the user's rules, facts and notes that were in force."""
    context: dict[str, str | int | float | bool] = {}
    """The plain values of the app's runtime context. Only those that a call used are stored."""
    history: tuple[TracedMessage, ...] = ()
    """Every earlier message of the conversation."""
    calls: tuple[TracedCall, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    """The user's tools that the model was offered. Before format 6, only those that it called."""
    model_calls: tuple[ModelCall, ...] = ()
    """The model calls for this request. Empty if they were not recorded."""
    output_schema: dict[str, Any] | None = None
    """The JSON schema that the reply has to fit, if there is one. `reply` is then that JSON."""
    programs: tuple[TracedProgram, ...] = ()
    files: tuple[str, ...] = ()
    """The files that it made or changed, relative to its workspace."""
    reply: str = ""
    reply_by: str = ""
    """`BY_SKILL` or `BY_POLICY` if no model gave the reply."""
    gap: str = ""
    """What the model saw or did that the trace cannot show, such as a picture. No learner acts on such a request."""
    reasons: dict[str, str] = {}
    """Why each learner did or did not take a step, by its name. `runs why` shows them."""

    @property
    def all_calls(self) -> tuple[TracedCall, ...]:
        """The calls of every turn of the conversation, the earliest first."""
        return (*(call for message in self.history for call in message.calls), *self.calls)

    def without_unused_context(self) -> "Trace":
        """A copy for storing, since a context may hold personal data that no skill would need."""
        used = {str(value) for call in self.all_calls for value in call.args.values()}
        return self.model_copy(update={"context": {k: v for k, v in self.context.items() if str(v) in used}})

    @property
    def reply_step(self) -> int:
        """The number of the message that follows the last tool calls."""
        return max((call.step or 0 for call in self.calls), default=-1) + 1
