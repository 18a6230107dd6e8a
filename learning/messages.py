"""`Message`, the common form of all chat messages, and the ids that mark a tool call as a learner's."""

import hashlib
import json
import string
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from evomagentic.backends.models.content import blocks_of, is_text, text_of
from evomagentic.core.clipping import storable
from evomagentic.core.trace import BY_POLICY, BY_READ_AHEAD, BY_SKILL
from evomagentic.core.usage import Usage

OURS = "evomagentic"
"""The prefix of a message's id if a learner gave the message in the model's place."""

_ID_STARTS = {BY_SKILL: "evoS", BY_READ_AHEAD: "evoR", BY_POLICY: "evoP"}
_MAKERS = {start: maker for maker, start in _ID_STARTS.items()}
_ID_LENGTH, _ID_CHARACTERS = 9, string.ascii_letters + string.digits
_ROLES = {"human": "user", "ai": "assistant", "developer": "system", "function": "tool"}


class ToolCall(NamedTuple):
    id: str
    name: str
    args: dict[str, Any]


class Message(NamedTuple):
    """A chat message, whichever library or file it came from. Its text can be stored as it is."""

    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """For a tool's result: the id of its call."""
    status: str = "ok"
    """For a tool's result: `ok`, `error` or `refused`."""
    usage: Usage | None = None
    model: str = ""
    """For an assistant's message: the model's name, or `OURS` if a learner gave it."""
    approved: bool | None = None
    """For a tool's result: a person's answer, if the call waited for approval."""
    added: bool = False
    """For a message in the user's role: middleware wrote it, as with a summary, so it is not a request."""
    gap: str = ""
    """What the model saw or did here that the text and the calls do not show, as in "it has a picture"."""


def call_id(maker: str, *place: Any) -> str:
    """Make a stable id for a learner's call at some `place`. It is nine letters and digits, as Mistral requires."""
    start, digest = _ID_STARTS[maker], hashlib.sha256(ascii(place).encode()).digest()
    return start + "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest[: _ID_LENGTH - len(start)])


def maker_of(id_of_call: str | None) -> str | None:
    """Tell from a call's id who made it: `BY_SKILL`, `BY_READ_AHEAD` or `BY_POLICY`, or None for a model."""
    if id_of_call and len(id_of_call) == _ID_LENGTH:
        return _MAKERS.get(id_of_call[:4])
    return BY_SKILL if (id_of_call or "").startswith("call_skill") else None  # As in traces that format 5 wrote.


def from_langchain(message: BaseMessage, with_usage: bool = True) -> Message:
    content, marks = message.content, message.additional_kwargs
    is_plain = isinstance(content, str)
    if isinstance(message, ToolMessage):
        refused = (marks.get("lc_data") or {}).get("decision") == "reject"
        return Message(
            "tool",
            storable(content if isinstance(content, str) else result_text(message)),
            call_id=message.tool_call_id,
            status="refused" if refused else "error" if message.status == "error" else "ok",
            approved=False if refused else None,
            gap="middleware answered in a tool's place" if "lc_source" in marks and not refused else "",
        )
    text = storable(content if isinstance(content, str) else text_of(message))
    if isinstance(message, AIMessage):
        about, tokens = message.response_metadata, message.usage_metadata
        remote = not is_plain and any(block["type"] == "server_tool_call" for block in message.content_blocks)
        return Message(
            "assistant",
            text,
            tuple(ToolCall(call["id"] or "", call["name"], plain(call["args"])) for call in message.tool_calls),
            usage=Usage.of(tokens, 0, None) if tokens and with_usage else None,
            model=OURS if (message.id or "").startswith(OURS) else about.get("model_name") or about.get("model") or "",
            gap="the provider ran a tool of its own" if remote else "",
        )
    role = getattr(message, "role", message.type)
    gap = "" if is_plain or all(map(is_text, blocks_of(message))) else "it has a picture, a recording or a file"
    return Message(_ROLES.get(role, role), text, added="lc_source" in marks, gap=gap)


def result_text(message: BaseMessage) -> str:
    """A tool's result for a trace: its text, or a JSON list of its parts."""
    parts = [
        block["text"] if is_text(block) else text_of(ToolMessage([block], tool_call_id=""))
        for block in blocks_of(message)
    ]
    return json.dumps(parts, ensure_ascii=False) if len(parts) > 1 else "".join(parts)


def plain(args: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments as JSON values that any database can hold."""
    if all(type(value) is int or (type(value) is str and value.isprintable()) for value in args.values()):
        return args
    text = json.dumps(args, ensure_ascii=False, default=str)
    return dict(json.loads(storable(text.replace("\\u0000", "\\ufffd"))))
