"""What is sent to a model, in a form that can be shortened when it does not fit."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from evomagentic.core.clipping import clip
from evomagentic.core.schemas import Schema

_SHORTEST = 160


@dataclass(frozen=True)
class Part:
    """A paragraph of the first user message."""

    text: str
    keep: bool = False
    """The task and the instruction are never shortened."""


@dataclass(frozen=True)
class Prompt:
    """At most one system message, one user message in parts, and the exchange since."""

    system: str = ""
    parts: tuple[Part, ...] = ()
    exchange: tuple[BaseMessage, ...] = ()
    picture: tuple[str, bytes] | None = None
    """Its media type and its bytes. It goes with the user message."""

    @property
    def brief(self) -> str:
        return "\n\n".join(part.text for part in self.parts if part.text)

    def messages(self) -> list[BaseMessage]:
        opening = [SystemMessage(self.system), HumanMessage(self.brief)]
        if self.picture:
            image = {"type": "image", "mime_type": self.picture[0], "base64": b64encode(self.picture[1]).decode()}
            opening[1] = HumanMessage([image, {"type": "text", "text": self.brief}])
        return [*(message for message in opening if message.content), *self.exchange]

    def asking(self, text: str) -> "Prompt":
        return replace(self, parts=(*self.parts, Part(text, keep=True)))

    def then(self, *messages: BaseMessage) -> "Prompt":
        return replace(self, exchange=(*self.exchange, *messages))

    def shrunk(self) -> "Prompt | None":
        """About half as much of what may be cut, the longest first and no message dropped. None if nothing is left."""
        lengths = self._lengths()
        limit = max(lengths, default=0)
        while limit > _SHORTEST and sum(min(length, limit) for length in lengths) > sum(lengths) / 2:
            limit = max(limit * 3 // 4, _SHORTEST)
        shorter = self._mapped(lambda text: min(text, clip(text, limit), key=len))
        return shorter if sum(shorter._lengths()) < 0.95 * sum(lengths) else None

    def _lengths(self) -> list[int]:
        lengths = []

        def measure(text: str) -> str:
            lengths.append(len(text))
            return text

        self._mapped(measure)
        return lengths

    def _mapped(self, change: Callable[[str], str]) -> "Prompt":
        parts = tuple(part if part.keep else Part(change(part.text)) for part in self.parts)
        return replace(self, parts=parts, exchange=tuple(_changed(message, change) for message in self.exchange))


def _changed(message: BaseMessage, change: Callable[[str], str]) -> BaseMessage:
    update: dict[str, Any] = {"content": change(message.content)} if isinstance(message.content, str) else {}
    if isinstance(message, AIMessage):
        update["tool_calls"] = [
            {**call, "args": {k: change(v) if isinstance(v, str) else v for k, v in call["args"].items()}}
            for call in message.tool_calls
        ]
    return message.model_copy(update=update)


@dataclass(frozen=True)
class Request:
    """One call to a model."""

    prompt: Prompt
    schema: Schema | None = None
    """The reply's JSON schema, enforced where the model can. The prompt has to describe it all the same."""
    tools: tuple[Schema, ...] = ()
    """Functions with `name`, `description` and `parameters`."""
    free_text: bool = False
    """The reply may be a program, so a model without native tool calls is not held to a JSON form."""

    def digest(self) -> str:
        """The same for the same request, whatever ids a provider gave to the calls in it."""
        messages = [
            (message.type, message.text, [(call["name"], call["args"]) for call in getattr(message, "tool_calls", [])])
            for message in self.prompt.messages()
        ]
        picture = [hashlib.sha256(self.prompt.picture[1]).hexdigest()] if self.prompt.picture else []
        return digest([messages, self.schema, self.tools, self.free_text, *picture])


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
