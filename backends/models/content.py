"""Content blocks (text, images, files, audio) in messages, and what stands in for one that a model cannot take."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

Block = dict[str, Any]
"""One item of a message's content, in LangChain's standard form or a provider's own."""

_SIGNED = ("thinking", "redacted_thinking", "reasoning_content")


def blocks_of(message: BaseMessage) -> list[Block]:
    """A message's content as a list, whichever way it was written."""
    items = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in items if item]


def is_text(block: Block) -> bool:
    return block.get("type") == "text"


def standard(block: Block) -> Block:
    """The block in LangChain's standard form, so that OpenAI's `image_url` is an `image` like any other."""
    return dict(next(iter(HumanMessage([block]).content_blocks), block))


def text_of(message: BaseMessage) -> str:
    """A message as text alone: its text blocks a line each, and a note for each other block."""
    return message.text if isinstance(message, AIMessage) else "\n".join(map(_as_text, blocks_of(message)))


def keeping(message: BaseMessage, takes: Callable[[Block], bool]) -> BaseMessage:
    """The message with a note in place of each block that `takes` refuses. With only text left, it is one string."""
    blocks = blocks_of(message)
    if isinstance(message.content, str) or all(map(takes, blocks)):
        return message
    kept = [block if takes(block) else {"type": "text", "text": _as_text(block)} for block in blocks]
    return message.model_copy(update={"content": text_of(message) if all(map(is_text, kept)) else kept})


def without_thinking(message: AIMessage) -> AIMessage:
    """Keep only a message's text and tool calls. Providers reject a thinking block once anything before it changes."""
    return message if isinstance(message.content, str) else message.model_copy(update={"content": str(message.text)})


def without_signed_thinking(message: AIMessage) -> AIMessage:
    """Drop only Claude's signed thinking blocks, which it rejects once anything before them has changed."""
    if isinstance(message.content, str):
        return message
    kept = [
        block
        for block in blocks_of(message)
        if block.get("type") not in _SIGNED
        and not (block.get("type") == "reasoning" and "signature" in block.get("extras", ()))
    ]
    return message.model_copy(update={"content": kept or ""})


def has_reasoning(message: AIMessage) -> bool:
    """Whether a message carries reasoning or a signature that only its own model can read."""
    kinds = {block.get("type") for block in blocks_of(message)}
    in_extras = any(
        "reasoning" in key or "signature" in key for key, value in message.additional_kwargs.items() if value
    )
    return in_extras or not kinds.isdisjoint({*_SIGNED, "reasoning"})


def _as_text(given: Block) -> str:
    block = standard(given)
    if isinstance(text := block.get("text"), str):
        return text
    kind = given.get("type", "content") if block.get("type") == "non_standard" else block.get("type")
    url = "" if str(block.get("url")).startswith("data:") else block.get("url")
    return f"[Not shown: {', '.join(str(detail) for detail in (kind, block.get('mime_type'), url) if detail)}]"
