"""Remove duplicate turns. An app that logs every model call records each turn several times, finished only once."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from evomagentic.learning.importers.conversations import Conversation
from evomagentic.learning.messages import Message


class _Turn(NamedTuple):
    """One request in one record, with the calls and results that the record has for it."""

    conversation: Conversation
    start: int
    request: tuple[str | None, ...]
    """The subject, user, thread and text that identify the request."""
    calls: frozenset[str]
    results: frozenset[tuple[str, str]]
    has_reply: bool

    def goes_on_from(self, other: "_Turn") -> bool:
        has_all = self.calls >= other.calls and self.results >= other.results
        return has_all and self[-3:] != other[-3:]

    def may_be(self, other: "_Turn") -> bool:
        """Whether two records of one request may be of the same run."""
        mine, theirs = ([one.text for one in turn.conversation.messages[: turn.start]] for turn in (self, other))
        return bool(self.calls & other.calls) or mine == theirs


def each_turn_once(conversations: Sequence[Conversation], skip: Callable[[str, str], None]) -> list[Conversation]:
    """Drop the unfinished records of each turn, and copy their token usage to the finished record.

    If a record ends in a tool call that no later record has, the run's finished record has lost it, and is skipped.
    """
    turns = [_turn(conversation, *turn) for conversation in conversations for turn in conversation.turns]
    by_call, left_out = defaultdict[Any, list[_Turn]](list), set[int]()
    for turn in turns:
        for call in (*turn.calls, None):
            by_call[turn.request, call].append(turn)
    for turn in turns:
        conversation = turn.conversation
        if turn.has_reply or turn.start != conversation.turns[-1][0] or (not turn.calls and conversation.turns[1:]):
            continue
        if any(other.goes_on_from(turn) for other in by_call[turn.request, min(turn.calls, default=None)]):
            left_out.add(id(conversation))
        elif conversation.is_one_call and conversation.messages[-1].calls:
            for other in by_call[turn.request, None]:
                if other.has_reply and other.may_be(turn) and id(other.conversation) not in left_out:
                    left_out.add(id(other.conversation))
                    skip(
                        other.conversation.place,
                        f"it lacks a call or a result that {conversation.place} has for the same request",
                    )
    logged = [conversation for conversation in conversations if conversation.is_one_call]
    known = {key: one.messages[place] for one in logged for key, place in _steps(one) if one.messages[place].usage}
    kept = [conversation for conversation in conversations if id(conversation) not in left_out]
    for conversation in kept if known else ():
        for key, place in _steps(conversation):
            if not (message := conversation.messages[place]).usage and key in known:
                conversation.messages[place] = message._replace(usage=known[key].usage, model=known[key].model)
    return kept


def _turn(conversation: Conversation, start: int, end: int) -> _Turn:
    messages, details = conversation.messages[start:end], conversation.details
    return _Turn(
        conversation,
        start,
        request=(details.subject, details.user_id, details.thread_id, messages[0].text),
        calls=frozenset(_calls(messages)),
        results=frozenset((message.call_id, message.text) for message in messages if message.role == "tool"),
        has_reply=messages[-1].role == "assistant" and not messages[-1].calls,
    )


def _steps(conversation: Conversation) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield a key that identifies each model call, and the index of the first message that it gave."""
    for start, end in conversation.turns:
        for role, run in groupby(range(start, end), lambda place: conversation.messages[place].role):
            if role == "assistant":
                places = list(run)
                given = conversation.messages[places[0] : places[-1] + 1]
                yield (conversation.messages[start].text, *(_calls(given) or [given[0].text])), places[0]


def _calls(messages: Sequence[Message]) -> list[str]:
    return [json.dumps(call, sort_keys=True) for message in messages for call in message.calls]
