"""Cut a recorded conversation into one trace for each of the user's turns."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from evomagentic.core.context import subject_of
from evomagentic.core.episode import Outcome
from evomagentic.core.settings import LONGEST_NAME, NAME, Settings
from evomagentic.core.task import LONGEST_TASK
from evomagentic.core.trace import Trace, TracedCall, TracedMessage
from evomagentic.core.usage import Usage, total
from evomagentic.learning.hosted_runs import EARLIER_MESSAGES, SKILL_CALL
from evomagentic.learning.importers.messages import Message, ToolCall, messages_in
from evomagentic.skills.procedures.runs import IMPORTED

CONTENT_DIGITS = 12
"""A trace's id starts with so many digits of a digest of what was said, and goes on with one of its record."""
NO_RECORD = "0" * 8
"""How the id ends for a turn that is known only as the history of a later one."""

_EDIT_NOTICE = "a human reviewer replaced this tool call"
"""`HumanInTheLoopMiddleware` says so at the start of the result."""


class Details(BaseModel, coerce_numbers_to_str=True):
    """What a record says of its conversation, besides the messages."""

    id: str | None = None
    time: datetime | None = None
    subject: str | None = Field(None, max_length=LONGEST_NAME, pattern=NAME)
    user_id: str | None = None
    thread_id: str | None = None
    good: bool | None = None


@dataclass(frozen=True)
class Conversation:
    """What each format is read into."""

    messages: Sequence[Message]
    details: Details
    outcome: Outcome | None = None
    one_turn: bool = False
    """The record is of its last turn only, and has the earlier ones as history."""
    usage: Usage | None = None
    """Of the last turn, where the record has it apart from the messages."""


@dataclass(frozen=True)
class Recorded:
    """One request that an agent dealt with."""

    trace: Trace
    outcome: Outcome | None
    usage: Usage
    beginnings: tuple[str, ...] = ()
    """How the ids of this turn would start in records that were written before it was over."""


def read_chat_record(record: Any) -> Conversation:
    """`{"messages": [...]}` with its details, or only the list."""
    details = Details.model_validate(record if isinstance(record, Mapping) else {})
    if not (messages := messages_in(record)):
        raise ValueError('it has no messages. Write it as {"messages": [...]}')
    outcome = None if details.good is None else Outcome(good=details.good, source="feedback")
    return Conversation(messages, details, outcome)


def turns_of(conversation: Conversation, settings: Settings, now: datetime) -> Iterator[Recorded | ValueError]:
    """Each turn, or why it cannot be used.

    The outcome goes to the last turn that called a tool, and to any that follow it, such as the thanks.
    """
    messages, details = _joined(conversation.messages), conversation.details
    starts = [number for number, message in enumerate(messages) if message.role == "user"]
    spans = [(start, end) for start, end in itertools.pairwise([*starts, len(messages)]) if end - start > 1]
    if not spans or (conversation.one_turn and spans[-1][1] < len(messages)):
        yield ValueError("nothing follows the user's message" if starts else "it has no message from the user")
        return
    digests = _digests(messages, [settings.namespace, details.subject, details.user_id])
    record = hashlib.sha256(f"{details.id!a}/{details.time}".encode()).hexdigest()[: len(NO_RECORD)]
    subject = _subject(settings, details, digests[-1] + record)
    acting = [start for start, end in spans if any(message.calls for message in messages[start:end])]
    judged_from = acting[-1] if acting and not conversation.one_turn else spans[-1][0]
    instructions, history = list[str](), list[TracedMessage]()
    for start, end in itertools.pairwise([0, *starts, len(messages)]):
        turn, is_last = messages[start:end], end == len(messages)
        instructions += [message.text for message in turn if message.role == "system"]
        if len(turn) > 1 and turn[0].role == "user":
            try:
                trace = Trace(
                    run_id=digests[end - 1] + (record if is_last else NO_RECORD),
                    request=_request(turn[0]),
                    time=details.time or now,
                    subject=subject,
                    instructions=tuple(dict.fromkeys(instructions)),
                    history=tuple(history[-EARLIER_MESSAGES:]),
                    calls=_calls(turn),
                    reply=turn[-1].text if turn[-1].role == "assistant" else "",
                )
            except ValueError as error:
                yield ValueError(f"in turn {starts.index(start) + 1}, {error}") if len(starts) > 1 else error
            else:
                outcome = conversation.outcome if start >= judged_from else None
                usage = (conversation.usage if is_last else None) or _usage(turn)
                yield Recorded(trace, outcome, usage, tuple(digests[start : end - 1]))
        history += [TracedMessage.model_validate(m._asdict()) for m in turn if m.role != "system"]


def _joined(messages: Sequence[Message]) -> list[Message]:
    """A user's messages in a row are one request."""
    joined: list[Message] = []
    for message in messages:
        follows = joined and joined[-1].role == message.role == "user"
        joined.append(Message("user", f"{joined.pop().text}\n{message.text}") if follows else message)
    return joined


def _digests(messages: Sequence[Message], owner: list[str | None]) -> list[str]:
    """Of the conversation up to each message. The system prompt is left out, as it may change from turn to turn."""
    running, found = hashlib.sha256(json.dumps(owner).encode()), []
    for message in messages:
        if message.role != "system":
            calls = [(call.name, call.args) for call in message.calls]
            running.update(json.dumps([message.role, message.text, calls], sort_keys=True).encode())
        found.append(running.hexdigest()[:CONTENT_DIGITS])
    return found


def _subject(settings: Settings, details: Details, name: str) -> str | None:
    """As for a live request. A conversation that names nobody is a thread of its own."""
    return details.subject or subject_of(settings, details, {"thread_id": details.thread_id or name})


def _request(message: Message) -> str:
    if not (text := message.text.strip()):
        raise ValueError("the user's message is empty")
    if len(text) > LONGEST_TASK:
        raise ValueError(f"the user's message is over the limit of {LONGEST_TASK:,} characters")
    return text


def _calls(turn: Sequence[Message]) -> tuple[TracedCall, ...]:
    """In the order in which they were asked for. Some apps give every call one id, so the earliest has its turn."""
    asked: list[ToolCall] = []
    waiting: list[int] = []
    results: dict[int, Message] = {}
    for message in turn:
        waiting += range(len(asked), len(asked) + len(message.calls))
        asked += message.calls
        if message.role == "tool":
            fitting = (n for n in waiting if message.call_id in ("", asked[n].id) or not asked[n].id)
            if (number := next(fitting, None)) is None:
                raise ValueError(f"a tool's result answers the call {message.call_id[:80]!r}, which was not made")
            waiting.remove(number)
            results[number] = message
    if waiting:
        raise ValueError(f"the call of {asked[waiting[0]].name[:80]} has no result")
    return tuple(_traced(call, results[number]) for number, call in enumerate(asked))


def _traced(call: ToolCall, result: Message) -> TracedCall:
    if call.id.startswith(SKILL_CALL):
        raise ValueError("a skill made its calls, so it says nothing of the agent")
    if _EDIT_NOTICE in result.text[:100]:
        raise ValueError(f"a reviewer edited the call of {call.name[:80]}, so the message is not what was done")
    outcome = {
        "result": result.text,
        "status": result.status,
        "approved": False if result.status == "refused" else None,
    }
    return TracedCall.model_validate({"name": call.name, "args": call.args, "agent": IMPORTED, "turn": 1, **outcome})


def _usage(turn: Sequence[Message]) -> Usage:
    """Each run of the assistant's messages was one model call, whether or not the record has its tokens."""
    runs = [list(run) for role, run in itertools.groupby(turn, lambda message: message.role) if role == "assistant"]
    return total(next((message.usage for message in run if message.usage), Usage(calls=1)) for run in runs)
