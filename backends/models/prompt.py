"""What is sent to a model, in a form that can be shortened when it does not fit."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from evomagentic.backends.models.content import Block, blocks_of, is_text, without_thinking
from evomagentic.core.clipping import clip
from evomagentic.core.schemas import Schema

_SHORTEST = 160
_TURNS_KEPT = 4


@dataclass(frozen=True)
class Part:
    """A paragraph of the first user message."""

    text: str
    keep: bool = False
    """Whether it is never shortened, as the task and the instruction are not."""


@dataclass(frozen=True)
class Prompt:
    """At most one system message, one user message in parts, and the messages since.

    With no parts it is a conversation: the system message, and then exactly the messages of `exchange`.
    """

    system: str = ""
    parts: tuple[Part, ...] = ()
    exchange: tuple[BaseMessage, ...] = ()
    attachments: tuple[Block, ...] = ()
    """LangChain's content blocks (image, file, audio). They go with the first user message."""

    @property
    def brief(self) -> str:
        return "\n\n".join(part.text for part in self.parts if part.text)

    def messages(self) -> list[BaseMessage]:
        opening = [SystemMessage(self.system), HumanMessage(self.brief)]
        messages = [*(message for message in opening if message.content), *self.exchange]
        if self.attachments:
            if not any(isinstance(message, HumanMessage) for message in messages):
                messages.append(HumanMessage(""))
            first = next(place for place, message in enumerate(messages) if isinstance(message, HumanMessage))
            content = [*self.attachments, *blocks_of(messages[first])]
            messages[first] = messages[first].model_copy(update={"content": content})
        return messages

    def then(self, *messages: BaseMessage) -> "Prompt":
        return replace(self, exchange=(*self.exchange, *messages))

    def without_thinking(self) -> "Prompt":
        return replace(
            self, exchange=tuple(without_thinking(m) if isinstance(m, AIMessage) else m for m in self.exchange)
        )

    def shrunk(self) -> "Prompt | None":
        """Return the prompt with its shortenable text about halved, the longest first. None if nothing can be cut.

        What a user wrote is never cut. When nothing else is left, a long conversation loses its oldest turns.
        """
        plain = self.without_thinking()
        lengths = plain._lengths()
        limit = max(lengths, default=0)
        while limit > _SHORTEST and sum(min(length, limit) for length in lengths) > sum(lengths) / 2:
            limit = max(limit * 3 // 4, _SHORTEST)
        shorter = plain._mapped(lambda text: min(text, clip(text, limit), key=len))
        return shorter if sum(shorter._lengths()) < 0.95 * sum(lengths) else plain._later_turns()

    def _later_turns(self) -> "Prompt | None":
        pairs = enumerate(pairwise(self.exchange), 1)
        starts = [
            place for place, (last, this) in pairs if isinstance(last, AIMessage) and isinstance(this, HumanMessage)
        ]
        if self.parts or len(starts) < _TURNS_KEPT:
            return None
        return replace(self, exchange=self.exchange[starts[(len(starts) - _TURNS_KEPT) // 2] :])

    def _lengths(self) -> list[int]:
        lengths = []

        def measure(text: str) -> str:
            lengths.append(len(text))
            return text

        self._mapped(measure)
        return lengths

    def _mapped(self, change: Callable[[str], str]) -> "Prompt":
        parts = tuple(part if part.keep else Part(change(part.text)) for part in self.parts)
        cut = (AIMessage, ToolMessage, HumanMessage) if self.parts else (AIMessage, ToolMessage)
        exchange = tuple(
            _changed(message, change) if isinstance(message, cut) else message for message in self.exchange
        )
        return replace(self, parts=parts, exchange=exchange)


def _changed(message: BaseMessage, change: Callable[[str], str]) -> BaseMessage:
    update: dict[str, Any] = {}
    if isinstance(message.content, str):
        update["content"] = change(message.content)
    else:
        blocks = blocks_of(message)
        update["content"] = [{**block, "text": change(block["text"])} if is_text(block) else block for block in blocks]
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
    """The reply's JSON schema. Not every model enforces it, so the prompt has to describe it too."""
    tools: tuple[Schema, ...] = ()
    """Functions with `name`, `description` and `parameters`."""
    free_text: bool = False
    """Whether the reply may be a program, so that a model without native tool calls is not constrained to JSON."""
    stream: bool = False
    """Whether the reply is for the user, so that its tokens go to `stream_mode="messages"`."""
    on_text: Callable[[str], None] | None = field(default=None, compare=False)
    """Called with each streamed piece of the answer."""

    def digest(self) -> str:
        """Hash the request, ignoring the ids that a provider gave to its tool calls."""
        messages = self.prompt.messages()
        texts = [
            (message.type, message.text, [(call["name"], call["args"]) for call in getattr(message, "tool_calls", [])])
            for message in messages
        ]
        given = (block for message in messages if not isinstance(message, AIMessage) for block in blocks_of(message))
        media = [{**block, "id": None} for block in given if not is_text(block)]
        return digest([texts, self.schema, self.tools, self.free_text and bool(self.tools), *media])


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
