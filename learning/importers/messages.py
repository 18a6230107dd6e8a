"""Read one chat message from JSON. A bad one raises ValueError.

The forms are OpenAI's (chat and Responses), Anthropic's, Gemini's, Bedrock's, LangChain's, Pydantic AI's, the Vercel AI
SDK's and OpenTelemetry's. All hold a role and blocks of content, and differ in the names that the tables below list.
A block of any other kind may be a tool call, so it gives its message a `gap`.
"""

import json
from collections.abc import Mapping
from typing import Any

from evomagentic.core.clipping import storable
from evomagentic.learning.importers.tokens import usage_in
from evomagentic.learning.messages import OURS, Message, ToolCall

DEEPEST = 50
"""The most levels of nesting in a call's arguments or a tool's schema."""

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "request"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "response"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_KINDS = {
    name: kind
    for kind, names in {
        "text": "text input_text output_text refusal user-prompt json",
        "system": "system-prompt",
        "call": "tool_use tool_call function_call tool-call functionCall toolUse",
        "result": "tool_result tool_call_response function_call_output tool-result tool-return retry-prompt "
        "function_response functionResponse toolResult",
        "ignored": "reasoning thinking redacted_thinking reasoningContent reasoning_content cachePoint "
        "mcp_list_tools step-start",
    }.items()
    for name in names.split()
}
_CALL_IDS = ("tool_use_id", "tool_call_id", "call_id", "toolUseId", "toolCallId", "id")
_NAMES = ("name", "tool_name", "toolName")

Block = tuple[str, Mapping[str, Any]]
"""A block's type, and its fields."""


def read_message(given: Any, model: str = "") -> list[Message]:
    """Read one message, which may split into several if it holds tool results. `model` is the default for pricing."""
    if isinstance(given, str) or is_pair(given):
        given = dict(zip(("role", "content"), ("user", given) if isinstance(given, str) else given, strict=True))
    if not isinstance(given, Mapping):
        raise ValueError("a message is not a JSON object")
    # LangChain saves a message flat, under `data`, or under `kwargs`.
    fields = given.get("kwargs") or (given["data"] if isinstance(given.get("data"), Mapping) else given)
    name = fields.get("role") or (given["id"][-1] if "kwargs" in given else first(given, "type", "kind"))
    role = _ROLES.get(str(name).removesuffix("Chunk").removesuffix("Message").lower())
    content = first(fields, "parts", "content", "contents")
    if role is None and "type" in given and "role" not in fields:
        role, content, fields = "assistant", [given], {}  # An item of OpenAI's Responses API.
    if role is None:
        raise ValueError(f"a message has the role {str(name)[:40]!r}" if name else "a message has no role")
    blocks = _blocks(content)
    if role == "tool" and not any(_KINDS.get(kind) == "result" for kind, _ in blocks):
        call_id = first(fields, "tool_call_id", "toolCallId") or ""
        result = Message("tool", result_text(content), call_id=str(call_id), status=_status(fields))
        return [result] if content not in (None, []) or (call_id and "content" in fields) else []
    messages = _in_order(role, blocks) if blocks or content == [] else [Message(role, result_text(content))]
    if fields.get("instructions"):
        messages.insert(0, Message("system", text_in(fields["instructions"])))
    if role == "user" and (fields.get("additional_kwargs") or {}).get("lc_source"):
        return [message._replace(role="system") for message in messages]  # Middleware added it, as it does a summary.
    return _as_reply(messages, fields, model) if role == "assistant" else messages


def first(fields: Mapping[str, Any], *names: str) -> Any:
    """The value of the first of these fields that has one."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and item[0] in _ROLES


def _blocks(content: Any) -> list[Block]:
    """Read content as a list of blocks, or give `[]`. Gemini's and Bedrock's blocks have no type, so a key is used."""
    blocks: list[Block] = []
    for item in content if isinstance(content, list) else ():
        item = {"text": item} if isinstance(item, str) else item
        if not isinstance(item, Mapping):
            return []
        if kind := first(item, "type", "part_kind"):
            blocks.append((str(kind), item))
        elif keys := [key for key, value in item.items() if value is not None and not key.startswith("thought")]:
            key = next((key for key in keys if key in _KINDS), keys[0])
            if _KINDS.get(key) in ("call", "result"):  # Gemini pairs them by the tool's name where they have no id.
                blocks.append((key, {**item[key], "id": first(item[key], "id", "name")}))
            else:
                blocks.append(("thinking" if item.get("thought") else key, item))
    return blocks


def _in_order(role: str, blocks: list[Block]) -> list[Message]:
    """Turn one message's blocks into messages: one for each tool result, and one for the text and calls."""
    messages, said = list[Message](), list[Block]()

    def flush() -> None:
        calls = tuple(_call(fields) for kind, fields in said if _KINDS.get(kind) == "call")
        unknown = next((kind for kind, _ in said if kind not in _KINDS), "")
        if (text := _joined(said)) or calls:
            messages.append(Message("user" if role == "tool" else role, text, calls, gap=_gap(role, unknown)))
        said.clear()

    for kind, fields in blocks:
        if _KINDS.get(kind) == "system":
            messages.append(Message("system", text_in(fields.get("content"))))
        elif _KINDS.get(kind) != "result":
            said.append((kind, fields))
        else:
            if role == "assistant":  # In a user's message, the results come first wherever they stand.
                flush()
            messages.append(_result(kind, fields))
    flush()
    return messages


def _gap(role: str, kind: str) -> str:
    if not (kind := storable(kind)[:60]):
        return ""
    if kind.endswith(("_tool_use", "_tool_result", "_call")):
        api = "OpenAI's Responses API" if kind.endswith("_call") else "Anthropic's API"
        return f"{api} ran a tool of its own ({kind}), which a learner could not call"
    what = "a block that may be a tool call" if role == "assistant" else "a picture, a recording or a file"
    return f"it has {what} ({kind})"


def _as_reply(messages: list[Message], fields: Mapping[str, Any], model: str) -> list[Message]:
    """Add what an assistant's message holds beside its content: a list of calls, its model and its usage."""
    more, about = fields.get("additional_kwargs") or {}, fields.get("response_metadata") or {}
    single = fields.get("function_call") or more.get("function_call")
    listed = [*map(_call, first(fields, "tool_calls", "toolCalls") or more.get("tool_calls") or filter(None, [single]))]
    place = next((at for at, message in enumerate(messages) if message.role == "assistant"), None)
    if place is None and listed:
        place, messages = len(messages), [*messages, Message("assistant")]
    if place is None:
        return messages
    reply = messages[place]
    # LangChain has each call both in the list and as a block.
    others = [call for call in reply.calls if not any(call.id == one.id or call[1:] == one[1:] for one in listed)]
    model = storable(str(first({**fields, **about}, "model_name", "model") or model))
    messages[place] = reply._replace(
        calls=(*listed, *others),
        usage=usage_in({**about, **fields}, model),
        model=OURS if str(fields.get("id")).startswith(OURS) else model,
        gap="a call's arguments are not JSON" if fields.get("invalid_tool_calls") else reply.gap,
    )
    return messages


def _call(given: Mapping[str, Any]) -> ToolCall:
    function = given.get("function") or given
    if not isinstance(name := first(function, *_NAMES), str):
        raise ValueError("a tool call has no name")
    # OpenLLMetry gives a Responses call its item's id, which no result names. Its results are taken in order.
    call_id = "" if (found := str(first(given, *_CALL_IDS) or "")).startswith("fc_") else found
    return ToolCall(call_id, storable(name), arguments_of(name, first(function, "args", "arguments", "input")))


def arguments_of(tool: str, given: Any) -> dict[str, Any]:
    return object_of(given, f"the arguments of {tool[:80]}")


def object_of(given: Any, what: str) -> dict[str, Any]:
    """Read a JSON object, or its text, into values that any database can hold. `what` names it in errors."""
    try:
        value = json.loads(given) if isinstance(given, str) and given else given or {}
    except json.JSONDecodeError:
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"{what} are not a JSON object")
    level: list[Any] = [value]
    for _ in range(DEEPEST):
        inner = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            text = json.dumps(value, ensure_ascii=False, default=str).replace("\\u0000", "\\ufffd")
            return dict(json.loads(storable(text), parse_constant=lambda name: None))
    raise ValueError(f"{what} are nested more than {DEEPEST} deep")


def _result(kind: str, fields: Mapping[str, Any]) -> Message:
    content, status = first(fields, "content", "response", "result", "output"), _status(fields)
    if kind == "tool-result" and isinstance(content, Mapping) and content.keys() == {"type", "value"}:
        content, status = content["value"], "error" if content["type"].startswith("error") else status
    call_id = str(first(fields, *_CALL_IDS) or "")
    return Message("tool", result_text(content), call_id=call_id, status="error" if kind == "retry-prompt" else status)


def _status(fields: Mapping[str, Any]) -> str:
    if ((fields.get("additional_kwargs") or {}).get("lc_data") or {}).get("decision") == "reject":
        return "refused"
    return "error" if fields.get("status") == "error" or first(fields, "is_error", "isError") else "ok"


def result_text(content: Any) -> str:
    """A tool's result as a trace keeps it: its text, a JSON list of its several parts, or its JSON."""
    if isinstance(content, list) and all(map(_is_block, content)):
        blocks = _blocks(content)
        if any(_KINDS.get(kind) == "text" for kind, _ in blocks):
            parts = _parts(blocks)
            content = parts if len(parts) > 1 else parts[0]
    if content is None or isinstance(content, str):
        return storable(content or "")
    return storable(json.dumps(content, ensure_ascii=False, default=str))


def _is_block(item: Any) -> bool:
    """Whether an item is a content block, and not one of a tool's own rows, which may have fields of any name."""
    return isinstance(item, Mapping) and ("type" in item or list(item) in (["text"], ["json"]))


def text_in(content: Any) -> str:
    """The text of a system prompt, which may be blocks, or a message of them."""
    content = content.get("parts", content) if isinstance(content, Mapping) else content
    return _joined(blocks) if (blocks := _blocks(content)) else result_text(content)


def _joined(blocks: list[Block]) -> str:
    return storable("\n".join(_parts(blocks)))


def _parts(blocks: list[Block]) -> list[str]:
    """The text of each block. Any other block, such as a picture, gets a placeholder that later turns can see."""
    return [
        result_text(first(fields, "text", "content", "refusal", "json")) if kind in _KINDS else f"[Not shown: {kind}]"
        for kind, fields in blocks
        if _KINDS.get(kind, "text") == "text"
    ]
