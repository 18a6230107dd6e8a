"""Put a conversation together from the spans of one trace, as LangSmith and OpenTelemetry record them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from evomagentic.core.episode import Outcome, Source
from evomagentic.core.usage import Usage, total
from evomagentic.learning.importers.conversations import Conversation, Details
from evomagentic.learning.importers.messages import Message, ToolCall

_VERDICT_KEYS = frozenset({"correct", "correctness", "is_correct", "accuracy", "good", "success", "passed"})
_RATING_KEYS = frozenset({"user_score", "user_feedback", "user_rating", "thumbs", "thumbs_up", "thumbs_up_down"})
_WORDS = {
    **dict.fromkeys(("correct", "good", "true", "yes", "pass", "passed", "up", "positive"), True),
    **dict.fromkeys(("incorrect", "wrong", "bad", "false", "no", "fail", "failed", "down", "negative"), False),
}

Score = float | str


@dataclass
class Span:
    """One step of a trace, with only what a conversation is made from."""

    id: str
    trace_id: str
    parent_id: str | None
    kind: Literal["model", "tool", "other"]
    start: datetime
    inputs: Sequence[Message] = ()
    outputs: Sequence[Message] = ()
    """For a tool, its result."""
    call: ToolCall | None = None
    error: str = ""
    owner: dict[str, str] = field(default_factory=dict)
    """Any of `subject`, `user_id` and `thread_id`."""
    usage: Usage = field(default_factory=Usage)
    feedback: dict[str, Score] = field(default_factory=dict)


class Labels:
    """Reads feedback as labels. Only a key that is known to mean right or wrong counts: `toxicity` is 1 when bad.

    Args:
        key: The one key to trust, in place of the known ones.
    """

    def __init__(self, spans: Iterable[Span], key: str | None) -> None:
        scores: dict[str, list[Score]] = defaultdict(list)
        for span in spans:
            for name, score in span.feedback.items():
                scores[name].append(score)
        # On a scale of 1 to 5, a 1 is bad.
        scaled = {name for name, given in scores.items() if any(not isinstance(s, str) and s > 1 for s in given)}
        self._sources = {name: source for name in scores.keys() - scaled if (source := _source(name, key))}
        self.unused = Counter({name: len(given) for name, given in scores.items() if name not in self._sources})

    def outcome(self, feedback: Mapping[str, Score]) -> Outcome | None:
        """None if there is no verdict, or there are several that differ."""
        for source in ("feedback", "rating"):
            verdicts = {_verdict(score) for name, score in feedback.items() if self._sources.get(name) == source}
            if verdicts:
                good = verdicts.pop() if len(verdicts) == 1 else None
                return None if good is None else Outcome(good=good, source=source)
        return None


def _source(name: str, trusted: str | None) -> Source | None:
    plain = name.lower().replace("-", "_").replace(" ", "_")
    if name == trusted or (trusted is None and plain in _VERDICT_KEYS):
        return "feedback"
    return "rating" if plain in _RATING_KEYS else None


def _verdict(score: Score) -> bool | None:
    if isinstance(score, str):
        return _WORDS.get(score.lower())
    return True if score == 1 else False if score in (0, -1) else None


def conversation_of(spans: Sequence[Span], labels: Labels) -> Conversation | None:
    """None for a trace of something else, such as a health check. Raises ValueError if it cannot be used."""
    spans = sorted(spans, key=lambda span: span.start)
    by_id = {span.id: span for span in spans}
    own = [span for span in spans if not _is_within_a_tool(span, by_id)]
    models, tools = ([span for span in own if span.kind == kind] for kind in ("model", "tool"))
    agent = next((span for span in own if span.kind == "other" and (span.inputs or span.outputs)), None)
    if not (models or tools or agent):
        return None
    if error := next((span.error for span in spans if span.error and span.parent_id not in by_id), ""):
        raise ValueError(f"the run ended in an error ({error})")
    messages = _with_tools(_messages(agent, models), tools)
    owner = {name: value for span in reversed(spans) for name, value in span.owner.items()}
    details = Details(id=spans[0].trace_id, time=spans[0].start.astimezone(), **owner)
    feedback = {name: score for span in reversed(own) if span.kind != "tool" for name, score in span.feedback.items()}
    usage = total(span.usage for span in spans if span.kind == "model")
    return Conversation(messages, details, labels.outcome(feedback), True, usage if usage.tokens else None)


def _is_within_a_tool(span: Span, by_id: Mapping[str, Span]) -> bool:
    """What a tool does inside, such as to run another agent, is no step of this one."""
    seen = {span.id}
    while (parent := by_id.get(span.parent_id or "")) and parent.id not in seen:
        if parent.kind == "tool":
            return True
        seen.add((span := parent).id)
    return False


def _messages(agent: Span | None, models: Sequence[Span]) -> list[Message]:
    """Those of the agent's own last model call, which has the system prompt. Others may be of a guard or a summary."""
    whole = list(agent.outputs if _request(agent.outputs) else [*agent.inputs, *agent.outputs]) if agent else []

    def likeness(span: Span) -> tuple[bool, int, int]:
        messages = [*span.inputs, *span.outputs]
        return _request(messages) == _request(whole), sum(len(m.calls) for m in messages), len(messages)

    main = max(reversed([span for span in models if _request(span.inputs)]), key=likeness, default=None)
    if main is None and not _request(whole):
        raise ValueError("its messages were not recorded. Turn on the capture of message content in the app")
    if main is None:
        return whole
    seen = [*main.inputs, *main.outputs]
    if not _request(whole) or (_request(seen) == _request(whole) and _count_calls(seen) > _count_calls(whole)):
        return seen
    has_system = any(message.role == "system" for message in whole)
    told = [m for m in main.inputs if m.role == "system" and (not has_system or m not in whole)]
    return [*told, *whole]


def _request(messages: Sequence[Message]) -> str:
    return next((message.text for message in reversed(messages) if message.role == "user"), "")


def _count_calls(messages: Sequence[Message]) -> int:
    return sum(len(message.calls) for message in messages)


def _with_tools(messages: list[Message], tools: Sequence[Span]) -> list[Message]:
    """The tools' spans say which calls failed, and have the calls and results that the messages lack."""
    start = max(number for number, message in enumerate(messages) if message.role == "user") + 1
    made = [(span.call, span) for span in tools if span.call]
    failed = {call.id for call, span in made if span.error and call.id}
    turn = [m._replace(status="error") if m.call_id in failed else m for m in messages[start:]]
    if not _count_calls(turn):
        if len(made) < len(tools):
            raise ValueError("its tools' arguments were not recorded. Turn on the capture of content in the app")
        steps = [step for call, span in made for step in (Message("assistant", calls=(call,)), _result(call, span))]
        return [*messages[:start], *steps, *(turn[-1:] if steps else turn)]
    for asked in turn[-1].calls:
        same = (span for call, span in reversed(made) if (call.name, call.args) == (asked.name, asked.args))
        turn += [_result(asked, span) for span in [next(same, None)] if span]
    return [*messages[:start], *turn]


def _result(call: ToolCall, span: Span) -> Message:
    result = span.outputs[0] if span.outputs else Message("tool", span.error)
    return result._replace(call_id=call.id, status="error" if span.error else result.status)
