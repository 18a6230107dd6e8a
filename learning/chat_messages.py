"""Read a recorded conversation, in OpenAI's or LangChain's messages, as one trace for each of the user's turns."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, StrictBool

from evomagentic.core.clipping import storable
from evomagentic.core.settings import LONGEST_NAME, NAME
from evomagentic.core.trace import Trace, TracedCall, TracedMessage
from evomagentic.skills.procedures.runs import IMPORTED

_ROLES = {"human": "user", "ai": "assistant", "developer": "system", "function": "tool"}
_EARLIER_MESSAGES = 20


class Recorded(NamedTuple):
    """What any reader of a trace format gives."""

    trace: Trace
    good: bool | None = None


class _Line(BaseModel, coerce_numbers_to_str=True):
    messages: list[dict[str, Any]] = Field(min_length=1)
    id: str | None = None
    time: datetime | None = None
    subject: str | None = Field(None, max_length=LONGEST_NAME, pattern=NAME)
    good: StrictBool | None = None


class _Message(NamedTuple):
    role: str
    text: str
    calls: list[tuple[str, str, dict[str, Any]]]
    """Each one's id, tool and arguments."""
    answers: str
    """The id of the call that it is the result of."""
    failed: bool


def read_conversation(data: Any, now: datetime) -> list[Recorded]:
    """A line's `good` is about its last turn. Raises ValueError if the line is not a conversation.

    Args:
        data: `{"messages": [...]}`, and optionally `id`, `time`, `subject` and `good`.
        now: The time of a line that gives none.
    """
    line = _Line.model_validate(data)
    messages = [_message(message) for message in line.messages]
    starts = [number for number, message in enumerate(messages) if message.role == "user"]
    if not starts:
        raise ValueError("it has no message from the user")
    found = []
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        before, turn = messages[:start], messages[start + 1 : end]
        if not turn:
            continue
        identity = json.dumps([line.id, line.subject, str(line.time), messages[:end]], sort_keys=True)
        trace = Trace(
            run_id=f"d{hashlib.sha256(identity.encode()).hexdigest()[:15]}",
            request=messages[start].text,
            time=line.time or now,
            subject=line.subject or None,
            instructions=tuple(message.text for message in messages[:end] if message.role == "system"),
            history=tuple(TracedMessage(role=m.role, text=m.text) for m in before if m.role != "system")[
                -_EARLIER_MESSAGES:
            ],  # type: ignore[arg-type]
            calls=tuple(_calls(turn)),
            reply=turn[-1].text if turn[-1].role == "assistant" and not turn[-1].calls else "",
        )
        found.append(Recorded(trace))
    if not found:
        raise ValueError("nothing follows the user's message")
    return [*found[:-1], Recorded(found[-1].trace, line.good)]


def _calls(turn: Sequence[_Message]) -> Iterator[TracedCall]:
    """Some apps give every call the same id, so a result belongs to the earliest call that is still waiting."""
    waiting: list[tuple[str, str, dict[str, Any]]] = []
    for message in turn:
        waiting += message.calls
        if message.role == "tool":
            if (call := next((one for one in waiting if message.answers in ("", one[0])), None)) is None:
                raise ValueError(f"a tool result answers the call {message.answers!r}, which was not made")
            waiting.remove(call)
            status = "error" if message.failed else "ok"
            yield TracedCall(name=call[1], args=call[2], result=message.text, status=status, agent=IMPORTED)
    if waiting:
        raise ValueError(f"the call of {waiting[0][1]} has no result")


def _message(given: Mapping[str, Any]) -> _Message:
    """LangChain saves a message flat, under `data`, or under `kwargs`."""
    fields = given.get("kwargs") or given.get("data") or given
    name = str(given["id"][-1]).removesuffix("Chunk").removesuffix("Message").lower() if "kwargs" in given else None
    role = str(fields.get("role") or name or fields.get("type") or given.get("type"))
    if (role := _ROLES.get(role, role)) not in ("system", "user", "assistant", "tool"):
        raise ValueError(f"a message has the role {role!r}")
    calls = fields.get("tool_calls") or (fields.get("additional_kwargs") or {}).get("tool_calls") or []
    calls = calls or [{"function": call} for call in [fields.get("function_call")] if call]
    answers, failed = str(fields.get("tool_call_id") or ""), fields.get("status") == "error"
    return _Message(role, storable(_text(fields.get("content"))), [_call(call) for call in calls], answers, failed)


def _call(call: Mapping[str, Any]) -> tuple[str, str, dict[str, Any]]:
    function = call.get("function") or call
    args = function.get("args", function.get("arguments")) or {}
    args = json.loads(storable(args if isinstance(args, str) else json.dumps(args, ensure_ascii=False)))
    if not isinstance(args, dict) or not isinstance(function.get("name"), str):
        raise ValueError("a tool call lacks a name, or its arguments are not an object")
    return str(call.get("id") or ""), function["name"], args


def _text(content: Any) -> str:
    """A part that is not text, such as a picture, is named, so that no skill takes the request for its words alone."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and all(isinstance(part, dict) and "type" in part for part in content):
        ignored = ("tool_use", "tool_call", "reasoning", "thinking")
        return "\n".join(str(part.get("text", f"[{part['type']}]")) for part in content if part["type"] not in ignored)
    return json.dumps(content, ensure_ascii=False)
