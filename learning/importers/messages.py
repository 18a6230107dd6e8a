"""Read chat messages as OpenAI, Anthropic, LangChain and OpenTelemetry write them. Raises ValueError on a bad one."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from evomagentic.core.clipping import storable
from evomagentic.core.usage import Usage

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_CALLS = ("tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output")
_TEXTS = ("text", "input_text", "output_text")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_REJECTION = {"decision": "reject"}


class ToolCall(NamedTuple):
    id: str
    name: str
    args: dict[str, Any]


class Message(NamedTuple):
    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """Of a tool's result."""
    status: str = "ok"
    """Of a tool's result: `ok`, `error` or `refused`."""
    usage: Usage | None = None


def messages_in(payload: Any) -> list[Message]:
    """The messages of a model's request or response, or of a graph's state. Empty if it has none."""
    if isinstance(payload, list):
        is_batch = len(payload) == 1 and isinstance(payload[0], list) and not _is_pair(payload[0])
        return [message for item in (payload[0] if is_batch else payload) for message in read_message(item)]
    if not isinstance(payload, Mapping):
        return []
    if "role" in payload or "lc" in payload:
        return read_message(payload)
    found = []
    if system := payload.get("system") or payload.get("instructions"):
        found.append(Message("system", text_in(system)))
    if isinstance(given := payload.get("messages"), str):
        found.append(Message("user", storable(given)))
    for key in ("request", "messages", "input", "output", "response"):
        found += messages_in(payload.get(key)) if key == "messages" or _holds_messages(payload.get(key)) else []
    for choice in _first(payload.get("choices")) + _first(_flat(payload.get("generations"))):
        reply = read_message(choice.get("message") or {"role": "assistant", "content": choice.get("text")})
        found += [message._replace(usage=message.usage or _usage(payload)) for message in reply]
    return found


def _holds_messages(value: Any) -> bool:
    """`input` and `output` are common names, which hold all sorts of things."""
    return any(
        isinstance(item, Mapping)
        and (item.keys() & {"role", "lc", "messages", "choices", "output", "input"} or item.get("type") in _CALLS)
        for item in (value if isinstance(value, list) else [value])
    )


def _flat(generations: Any) -> Any:
    return generations[0] if generations and isinstance(generations[0], list) else generations


def _first(items: Any) -> list[Any]:
    return items[:1] if isinstance(items, list) else []


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str)


def read_message(given: Any) -> list[Message]:
    """Anthropic puts tools' results into a user's message, so one message may be several."""
    if _is_pair(given):
        given = {"role": given[0], "content": given[1]}
    if not isinstance(given, Mapping):
        raise ValueError("a message is not a JSON object")
    if given.get("type") in (*_CALLS, *_RESULTS, *_THOUGHTS) and "role" not in given:
        given = {"role": "assistant", "content": [given]}  # An item of OpenAI's Responses API.
    # LangChain saves a message flat, under `data`, or under `kwargs`.
    fields = given.get("kwargs") or given.get("data") or given
    role, content = _role(given, fields), fields.get("parts", fields.get("content"))
    blocks = content if _are_blocks(content) else []
    results = [_result(block) for block in blocks if block["type"] in _RESULTS]
    if role == "tool":
        call_id = str(fields.get("tool_call_id") or "")
        return results or [Message("tool", result_text(content), call_id=call_id, status=_status(fields))]
    message = Message(role, text_in(content), _calls(fields, blocks), usage=_usage(fields))
    is_empty = not message.text and not message.calls
    return results if is_empty and blocks else [*results, message]


def _role(given: Mapping[str, Any], fields: Mapping[str, Any]) -> str:
    name = given["id"][-1] if "kwargs" in given else fields.get("type") or given.get("type")
    role = str(fields.get("role") or name).removesuffix("Chunk").removesuffix("Message").lower()
    if (role := _ROLES.get(role, role)) not in ("system", "user", "assistant", "tool"):
        raise ValueError(f"a message has the role {role[:40]!r}")
    added_by_middleware = (fields.get("additional_kwargs") or {}).get("lc_source")
    return "system" if role == "user" and added_by_middleware else role


def _status(fields: Mapping[str, Any]) -> str:
    if (fields.get("additional_kwargs") or {}).get("lc_data") == _REJECTION:
        return "refused"
    return "error" if fields.get("status") == "error" or fields.get("is_error") else "ok"


def _are_blocks(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(block, Mapping) and "type" in block for block in content)


def _calls(fields: Mapping[str, Any], blocks: list[Any]) -> tuple[ToolCall, ...]:
    more = fields.get("additional_kwargs") or {}
    calls = fields.get("tool_calls") or more.get("tool_calls") or [b for b in blocks if b["type"] in _CALLS]
    return tuple(map(_call, calls or filter(None, [fields.get("function_call") or more.get("function_call")])))


def _call(given: Mapping[str, Any]) -> ToolCall:
    function = given.get("function") or given
    if not isinstance(name := function.get("name"), str):
        raise ValueError("a tool call has no name")
    args = function.get("args", function.get("arguments", function.get("input")))
    return ToolCall(str(given.get("call_id") or given.get("id") or ""), storable(name), arguments_of(name, args))


def arguments_of(tool: str, given: Any) -> dict[str, Any]:
    """From an object, or from its JSON."""
    try:
        args = json.loads(given) if isinstance(given, str) and given else given or {}
    except json.JSONDecodeError:
        args = None
    if not isinstance(args, dict):
        raise ValueError(f"the arguments of {tool[:80]} are not a JSON object")
    text = json.dumps(args, ensure_ascii=False, default=str).replace("\\u0000", "\\ufffd")
    return dict(json.loads(storable(text)))


def _result(block: Mapping[str, Any]) -> Message:
    call_id = block.get("tool_use_id") or block.get("call_id") or block.get("id") or ""
    content = next((block[key] for key in ("content", "response", "result", "output") if key in block), None)
    return Message("tool", result_text(content), call_id=str(call_id), status=_status(block))


def result_text(content: Any) -> str:
    """A tool's result as a trace keeps it: its text, a JSON list of its several parts, or its JSON."""
    if content and _are_blocks(content) and any(block["type"] in _TEXTS for block in content):
        parts = _parts(content)
        content = parts if len(parts) > 1 else "".join(parts)
    if content is None or isinstance(content, str):
        return storable(content or "")
    return storable(json.dumps(content, ensure_ascii=False, default=str))


def text_in(content: Any) -> str:
    """A part that is not text, such as a picture, is named, so that no skill takes a request for its words alone."""
    if isinstance(content, list):
        blocks = [{"type": "text", "text": item} if isinstance(item, str) else item for item in content]
        if _are_blocks(blocks):
            return storable("\n".join(_parts(blocks)))
    return result_text(content)


def _parts(blocks: list[Any]) -> list[str]:
    return [
        str(block.get("text", block.get("content", ""))) if block["type"] in _TEXTS else f"[Not shown: {block['type']}]"
        for block in blocks
        if block["type"] not in (*_CALLS, *_RESULTS, *_THOUGHTS)
    ]


def _usage(fields: Mapping[str, Any]) -> Usage | None:
    if not isinstance(given := fields.get("usage_metadata") or fields.get("usage"), Mapping):
        return None
    cached = (given.get("cache_read_input_tokens") or 0) + (given.get("cache_creation_input_tokens") or 0)
    return Usage(
        calls=1,
        input_tokens=(given.get("input_tokens") or given.get("prompt_tokens") or 0) + cached,
        output_tokens=given.get("output_tokens") or given.get("completion_tokens") or 0,
    )
