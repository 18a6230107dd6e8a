"""Which providers take a tool call that their model did not make, such as a skill's or a read made ahead.

Most do. Those that sign or replay their model's reasoning have rules for a message that has none.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

_SIGNS_CALLS = re.compile(r"gemini-(?:[3-9]|\d\d)", re.IGNORECASE)
_REPLAYS_REASONING = re.compile(r"deepseek|kimi", re.IGNORECASE)
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Google's documentation gives as the signature of a call that the model did not make."""
_OPTIONS = ("model_kwargs", "extra_body", "additional_model_request_fields")


def refusal(model: Any, messages: Sequence[Any], options: Mapping[str, Any] | None = None) -> str | None:
    """Why no call may be put into the conversation now, or None if one may.

    Args:
        model: A LangChain chat model, or a model's name in a loop of the user's own, or None if it is not known.
        messages: The conversation so far, as LangChain's messages or OpenAI's dictionaries.
        options: What the model is called with besides, such as `thinking`.
    """
    thinking, name = _thinking(model, options or {}), _name(model)
    if thinking == "disabled":
        return None
    if _field(model, "_llm_type") == "openrouter-chat":
        return None  # The gateway adapts the messages to each provider.
    served_here = _field(model, "_llm_type") not in (None, "openai-chat", "azure-openai-chat", "chat-deepseek")
    replayed = any(isinstance(one, Mapping) and one.get("reasoning_content") for one in messages)
    if replayed or (_REPLAYS_REASONING.search(name) and not served_here):
        return f"{name or 'the model'} refuses a tool call without its own reasoning, unless its thinking is disabled"
    if _SIGNS_CALLS.search(name) and _field(model, "_llm_type") == "openai-chat":
        return f"{name} refuses a tool call with no signature, which ChatOpenAI cannot send. ChatGoogleGenerativeAI can"
    if thinking == "enabled" and not any(map(_thinks, takewhile(_is_not_a_request, reversed(messages)))):
        return (
            "a tool call before the model's own first message would switch its thinking off. Adaptive thinking stays on"
        )
    return None


def call_extras(model: Any, messages: Sequence[Any]) -> dict[str, Any]:
    """The keys that an inserted call needs in OpenAI's format, besides its id and function."""
    calls = (call for message in messages for call in _field(message, "tool_calls") or ())
    signed = any("google" in (_field(call, "extra_content") or ()) for call in calls)
    return _UNSIGNED if signed or _SIGNS_CALLS.search(_name(model)) else {}


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _name(model: Any) -> str:
    names = (model, *(_field(model, name) for name in ("model_name", "model", "model_id")))
    return next((name for name in names if isinstance(name, str)), "")


def _thinking(model: Any, options: Mapping[str, Any]) -> str | None:
    """The `type` of the `thinking` option, wherever the client keeps it. A bound model's `kwargs` come first."""
    holders = [options, _field(model, "kwargs"), model]
    holders += [_field(holder, name) for holder in holders for name in _OPTIONS]
    return next(filter(None, (_field(_field(holder, "thinking"), "type") for holder in holders)), None)


def _blocks(message: Any) -> set[str]:
    content = _field(message, "content")
    return {_field(block, "type") for block in content} if isinstance(content, list) else set()


def _is_not_a_request(message: Any) -> bool:
    """In Anthropic's own format, tool results come in a user's message."""
    role = _field(message, "role") or _field(message, "type")
    return role not in ("user", "human") or "tool_result" in _blocks(message)


def _thinks(message: Any) -> bool:
    return not _blocks(message).isdisjoint({"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
