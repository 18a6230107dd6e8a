"""What a run reports while it works, on LangGraph's `custom` stream and to the command's live view."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal, TypedDict

Kind = Literal["started", "recalled", "working", "plan", "step", "tool", "turn", "verdict", "usage", "notice", "token"]
"""A `token` is a piece of the assistant's reply. It goes only to a listener, and only while `wants_tokens` is set."""

wants_tokens: ContextVar[bool] = ContextVar("wants_tokens", default=False)


class Event(TypedDict):
    """`text` is ready to show. `tokens`, `calls` and `cost_usd` are the run's totals so far."""

    kind: Kind
    run_id: str
    role: str
    text: str
    calls: int
    tokens: int
    cost_usd: float | None


Listener = Callable[[Event], None]
Announce = Callable[[Kind, str, str], None]
"""Report an event by kind, role and text."""
