"""Cut a recorded conversation into one trace for each of the user's turns."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field

from evomagentic.core.context import subject_of
from evomagentic.core.episode import Outcome
from evomagentic.core.settings import LONGEST_NAME, NAME, Settings
from evomagentic.core.task import LONGEST_TASK
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_POLICY, BY_SKILL, Trace
from evomagentic.core.usage import Usage, total
from evomagentic.learning.conversation import turns_of
from evomagentic.learning.messages import OURS, Message

IMPORTED = "imported"
"""The `agent` of a call that came from a file of traces."""
CONTENT_DIGITS = 12
"""A trace's id is this many digits of a digest of its messages, and then a digest of its record's id and time."""
NO_RECORD = "0" * 8
"""How the id ends for a turn that is known only as the history of a later one."""

_EDIT_NOTICE = "a human reviewer replaced this tool call"
"""`HumanInTheLoopMiddleware` puts this at the start of an edited call's result."""


class Details(BaseModel, coerce_numbers_to_str=True):
    """What a record says of its conversation, besides the messages."""

    id: str | None = None
    time: datetime | None = None
    subject: str | None = Field(None, max_length=LONGEST_NAME, pattern=NAME)
    user_id: str | None = None
    thread_id: str | None = None
    good: bool | None = None


@dataclass(kw_only=True)
class Conversation:
    """A recorded conversation, in the form that every input format is read into."""

    messages: list[Message]
    details: Details
    outcome: Outcome | None = None
    tools: tuple[ToolSpec, ...] = ()
    output_schema: dict[str, Any] | None = None
    created: datetime | None = None
    """When the provider answered, which is the clock if the details give none."""
    one_turn: bool = False
    """Whether only the last turn is the record's own, and the earlier ones are its history."""
    is_one_call: bool = False
    """The record is of one model call, whose output is its last message."""
    other_usage: Usage = field(default_factory=Usage)
    """The usage of model calls in the last turn that gave none of its messages, such as a guardrail's."""
    place: str = ""

    def __post_init__(self) -> None:
        """Join consecutive messages from the user into one request."""
        joined: list[Message] = []
        for message in self.messages:
            if joined and joined[-1].role == message.role == "user":
                before = joined.pop()
                message = Message("user", f"{before.text}\n{message.text}", gap=before.gap or message.gap)
            joined.append(message)
        self.messages = joined

    @cached_property
    def turns(self) -> list[tuple[int, int]]:
        """The start and end of each turn, as indices into `messages`."""
        starts = [number for number, message in enumerate(self.messages) if message.role == "user"]
        return list(itertools.pairwise([*starts, len(self.messages)]))

    def digests(self, namespace: str) -> list[str]:
        """Hash the conversation up to each message, without the system prompt, which may change between turns."""
        running, found = (
            hashlib.sha256(json.dumps([namespace, self.details.subject, self.details.user_id]).encode()),
            [],
        )
        for message in self.messages:
            if message.role != "system":
                calls = [(call.name, call.args) for call in message.calls]
                running.update(json.dumps([message.role, message.text, calls], sort_keys=True).encode())
            found.append(running.hexdigest()[:CONTENT_DIGITS])
        return found

    @property
    def record_digest(self) -> str:
        return hashlib.sha256(f"{self.details.id!a}/{self.details.time}".encode()).hexdigest()[: len(NO_RECORD)]


@dataclass(frozen=True, slots=True)
class Recorded:
    """One recorded request, with its label and its cost."""

    trace: Trace
    outcome: Outcome | None
    usage: Usage


def recorded_turns(
    conversation: Conversation, digests: Sequence[str], thread: str, given: Mapping[str, ToolSpec], settings: Settings
) -> Iterator[Recorded | ValueError]:
    """Yield each turn of a conversation, or a `ValueError` that says why the turn cannot be used.

    The outcome goes to the last turn that called a tool, and to any that follow it, such as the thanks.

    Args:
        conversation: What was read.
        digests: The result of `conversation.digests`.
        thread: The thread id to use as the subject, if the record names no subject, user or thread.
        given: The agent's tools as the user gave them. They outrank the definitions in the record.
        settings: The import's settings.
    """
    messages, details, turns = conversation.messages, conversation.details, conversation.turns
    answered = [start for start, end in turns if end - start > 1]
    if not answered or (conversation.one_turn and answered[-1] != turns[-1][0]):
        yield ValueError("nothing follows the user's message" if turns else "it has no message from the user")
        return
    before = messages[: turns[0][0]]
    if sum(len(one.calls) - (one.role == "tool") for one in before):
        yield ValueError("before the user's first message, a tool call or its result is missing")
        return
    acting = [start for start, end in turns if any(message.calls for message in messages[start:end])]
    judged_from = acting[-1] if acting and not conversation.one_turn else answered[-1]
    traces = turns_of(
        [_priced(message, settings) for message in messages],
        [given.get(tool.name, tool) for tool in conversation.tools] or given.values(),
        time=_clock(details.time or conversation.created or settings.now or datetime.now().astimezone()),
        subject=details.subject or subject_of(settings, details, {"thread_id": details.thread_id or thread}),
        read_only=settings.read_only,
        agent=IMPORTED,
    )
    for number, (trace, (start, end)) in enumerate(zip(traces, turns, strict=True), 1):
        if end - start == 1:
            continue
        if fault := _fault(trace, messages[end - 1]):
            yield ValueError(f"in turn {number}, {fault}" if len(turns) > 1 else fault)
            continue
        is_last = end == len(messages)
        run_id = digests[end - 1] + (conversation.record_digest if is_last else NO_RECORD)
        trace = trace.model_copy(update={"run_id": run_id, "output_schema": conversation.output_schema})
        usage = total([*(call.usage for call in trace.model_calls), *[conversation.other_usage] * is_last])
        yield Recorded(trace, conversation.outcome if start >= judged_from else None, usage)


def _clock(time: datetime) -> datetime:
    if not 1970 <= time.year < 3000:
        raise ValueError(f"its time is in the year {time.year}")
    return time


def created_at(response: Any) -> datetime | None:
    """Read the time of an OpenAI response, which is in seconds since the epoch."""
    seconds = response.get("created") or response.get("created_at") if isinstance(response, Mapping) else None
    is_real = isinstance(seconds, int | float) and 1e9 < seconds < 1e10
    return datetime.fromtimestamp(seconds, UTC).astimezone() if seconds and is_real else None


def _priced(message: Message, settings: Settings) -> Message:
    """Price a message at the `prices` setting, if its model has no listed price."""
    if (usage := message.usage) and usage.cost_usd is None and usage.tokens and (prices := settings.prices):
        dollars = (usage.input_tokens * prices[0] + usage.output_tokens * prices[1]) / 1e6
        return message._replace(usage=usage.model_copy(update={"cost_usd": dollars}))
    return message


def _fault(trace: Trace, last: Message) -> str:
    """The reason why a turn cannot be learned from, or an empty string."""
    if trace.gap:
        return trace.gap
    if not trace.request:
        return "the user's message is empty"
    if not (trace.reply or trace.calls):
        return "the model gave neither a reply nor a call"
    if len(trace.request) > LONGEST_TASK:
        return f"the user's message is over the limit of {LONGEST_TASK:,} characters"
    if last.model == OURS or any(call.agent in (BY_SKILL, BY_POLICY) for call in trace.calls):
        return "a skill or a trained decision handled it, so it says nothing of the agent"
    edited = next((call.name for call in trace.calls if _EDIT_NOTICE in call.result[:100]), "")
    return edited and f"a reviewer edited the call of {edited[:80]}, so the message is not what was done"
