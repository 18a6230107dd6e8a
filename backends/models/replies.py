"""Read a model's reply: its text without reasoning, its tool calls, and the JSON in it."""

import json
import re
from dataclasses import dataclass
from typing import Any

import json_repair
from langchain_core.messages import AIMessage, message_to_dict, messages_from_dict

from evomagentic.core.usage import Usage

_REASONING = re.compile(r"<(think|thinking)>.*?</\1>", re.DOTALL)
_BYTES = "evomagentic:bytes"
_LONGEST_REPAIR = 200_000


@dataclass(frozen=True)
class Reply:
    """A model's answer to one request."""

    message: AIMessage
    """The message to append to the conversation. It includes reasoning, which some models need sent back."""
    text: str
    """The answer alone, without reasoning or tool calls."""
    usage: Usage
    cut_off: bool = False

    @property
    def usable(self) -> bool:
        return bool(self.text or self.message.tool_calls) and not self.cut_off

    def dump(self) -> dict[str, Any]:
        """Serialise the reply for the journal. Bytes, such as Bedrock's redacted reasoning, are hex-encoded."""
        message = json.loads(json.dumps(message_to_dict(self.message), default=_encoded))
        return {"message": message, "text": self.text, "usage": self.usage.model_dump(), "cut_off": self.cut_off}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "Reply":
        (message,) = messages_from_dict([json.loads(json.dumps(stored["message"]), object_hook=_decoded)])
        assert isinstance(message, AIMessage)
        return cls(message, stored["text"], Usage(**stored["usage"]), stored["cut_off"])


def _encoded(value: Any) -> Any:
    return {_BYTES: value.hex()} if isinstance(value, bytes) else str(value)


def _decoded(fields: dict[str, Any]) -> Any:
    return bytes.fromhex(fields[_BYTES]) if fields.keys() == {_BYTES} else fields


def was_cut_off(message: AIMessage) -> bool:
    return _finish_reason(message) in ("length", "max_tokens", "context_exceeded")


def refusal_in(message: AIMessage) -> str | None:
    """The reason that a model or its provider's filter gave for declining, or None if neither declined."""
    for block in message.content_blocks:
        if block["type"] == "refusal":
            return block.get("refusal") or block.get("extras", {}).get("category") or "no reason was given"
    reason = _finish_reason(message)
    return message.additional_kwargs.get("refusal") or (reason if reason in ("refusal", "content_filter") else None)


def _finish_reason(message: AIMessage) -> str:
    """Read the finish reason under LangChain's normalised key, or else under the provider's own."""
    keys = ("normalized_finish_reason", "finish_reason", "stop_reason", "done_reason")
    return str(next(filter(None, map(message.response_metadata.get, keys)), "")).lower()


def without_reasoning(text: str) -> str:
    """Drop `<think>` blocks, also when the opening tag is missing or the closing one never came."""
    text = _REASONING.sub("", text)
    text = re.split(r"</think(?:ing)?>", text)[-1]
    return "" if re.match(r"\s*<think(?:ing)?>", text) else text.strip()


class LiteralNumber(float):
    """A number that keeps its digits, since as an answer 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text


def json_values(text: str) -> list[Any]:
    """Every outermost JSON object in a text, in order. Damaged ones are repaired."""
    found = []
    decoder, position = json.JSONDecoder(strict=False, parse_float=LiteralNumber), 0
    while match := re.compile(r"""\{\s*(?:["'}]|\w+\s*:)""").search(text, position):
        try:
            value, position = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError):
            position = _closing(text, match.start())
            value = repaired(text[match.start() : position])
        if isinstance(value, dict):
            found.append(value)
    # The opening brace itself may be the one that was dropped.
    if (bare := text.strip().removeprefix("```json").strip("`\n ")).startswith('"') and bare.endswith("}"):
        found.append(repaired("{" + bare))
    return found


def _closing(text: str, start: int) -> int:
    """Where a damaged object ends: at its matching brace, else at a fence or the end of the text."""
    depth = 0
    for token in re.finditer(r'"(?:[^"\\]|\\.)*"|[{}]|```', text[start:], re.DOTALL):
        if token[0] == "```":
            return start + token.start()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return start + token.end()
    return len(text)


def repaired(text: str) -> Any:
    """The value that damaged JSON most likely meant, or None."""
    try:
        value = json_repair.loads(text) if len(text) < _LONGEST_REPAIR else None
    except (ValueError, RecursionError):
        return None
    return value[0] if isinstance(value, list) and value else value
