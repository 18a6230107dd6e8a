"""A trace: what happened in one run, as data. Learners read it, whichever host or file it came from."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from evomagentic.core.tool_spec import ToolSpec


class TracedCall(BaseModel, frozen=True):
    """One tool call, with its whole arguments and its whole result."""

    name: str
    args: dict[str, Any] = {}
    result: str = ""
    """The text that the model was given. A result in several parts is a JSON list of them."""
    reference: str | None = None
    """Set in place of `result` when that is large. `Traces.whole` reads it back."""
    status: Literal["ok", "error", "refused"] = "ok"
    approved: bool | None = None
    """A person's answer, if the call waited for approval."""
    read_only: bool = False
    """The tool declares that it has no side effects."""
    built_in: bool = False
    """One of the team's own file, sandbox and web tools."""
    agent: str = ""
    """Who made the call."""
    turn: int = 0
    """The number of the turn that made it."""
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
    text: str


class Trace(BaseModel, frozen=True):
    """A request, all that was done about it, and the reply."""

    run_id: str
    request: str
    time: datetime
    """The clock as the run saw it."""
    subject: str | None = None
    instructions: tuple[str, ...] = ()
    """The system messages, and the user's rules, facts and notes that were in force."""
    history: tuple[TracedMessage, ...] = ()
    calls: tuple[TracedCall, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    """Those of the user's tools that it called."""
    programs: tuple[TracedProgram, ...] = ()
    files: tuple[str, ...] = ()
    """The files that it made or changed, relative to its workspace."""
    reply: str = ""
