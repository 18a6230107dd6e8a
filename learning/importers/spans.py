"""Put a conversation together from the spans of one trace.

A trace records its messages several times over: on the agent's span, on each model call, and on the tools' spans. Any
of those may lack some. So the conversation is built in each way in turn, and the first that has every tool call that
any span mentions is taken. If none has, the trace is refused.
"""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from evomagentic.core.clipping import storable
from evomagentic.core.usage import Usage, total
from evomagentic.learning.importers.conversations import Conversation, Details
from evomagentic.learning.importers.exchanges import Exchange, messages_in
from evomagentic.learning.importers.labels import Labels, Score
from evomagentic.learning.importers.messages import arguments_of, result_text
from evomagentic.learning.messages import Message, ToolCall

Kind = Literal["model", "tool", "other", "event"]


@dataclass(kw_only=True)
class Span(Exchange):
    """One step of a trace. An `event` is a log record, which adds to the span of the same id."""

    id: str
    trace_id: str
    start: datetime
    seconds: float = 0
    parent_id: str | None = None
    kind: Kind = "other"
    convention: str = ""
    """The name of its format, for messages."""
    tool: str = ""
    call: ToolCall | None = None
    """For a tool's span: the call, if its arguments were recorded. The result is in `outputs`."""
    error: str = ""
    owner: dict[str, str] = field(default_factory=dict)
    """Any of `subject`, `user_id` and `thread_id`."""
    feedback: dict[str, Score] = field(default_factory=dict)

    def read_tool(self, name: Any, args: Any, output: Any, call_id: Any = None) -> None:
        """Make this a tool's span. `output` is the result, or a whole tool message as some frameworks record it."""
        if not name:
            raise ValueError("a tool's span has no name")
        self.kind, self.tool = "tool", storable(str(name))
        fields = output.get("kwargs") or output.get("data") or output if isinstance(output, Mapping) else None
        if isinstance(fields, Mapping) and "tool_call_id" in fields:
            status = "error" if fields.get("status") == "error" else "ok"
            self.outputs = [Message("tool", result_text(fields.get("content")), status=status)]
            call_id = fields["tool_call_id"]
        elif output is not None:
            self.outputs = [Message("tool", result_text(output))]
        if args is not None:
            with suppress(ValueError):  # The model's own message may have the arguments.
                self.call = ToolCall(str(call_id or self.id), self.tool, arguments_of(self.tool, args))

    def read_agent(self, given: Any, returned: Any) -> None:
        """Read an outermost span, which has a graph's state or the text that a traced function took and returned."""
        self.inputs = _agent_messages("user", given, ("input", "question", "query"))
        self.outputs = _agent_messages("assistant", returned, ("output", "answer"))


def moment(given: Any) -> datetime:
    """Parse nanoseconds since the epoch, or ISO 8601. A time with no zone is in UTC, and a missing time is now."""
    if isinstance(given, int | float) or str(given).isdigit():
        return datetime.fromtimestamp(int(given) / 1e9, UTC)
    time = datetime.fromisoformat(str(given)) if given else datetime.now(UTC)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _agent_messages(role: str, values: Any, usual: tuple[str, ...]) -> list[Message]:
    values = values if isinstance(values, Mapping) else {usual[0]: values}
    if found := messages_in(values, ("messages", "input", "output")):
        return found
    texts = {name: value for name, value in values.items() if isinstance(value, str)}
    chosen = [texts[name] for name in usual if name in texts] or (list(texts.values()) if len(values) == 1 else [])
    return [Message(role, storable(text)) for text in chosen[:1]]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Sort one trace's spans by time, drop duplicates, and merge each log record into its span."""
    by_id, events = dict[str, Span](), defaultdict[str, list[Span]](list)
    for span in sorted(spans, key=lambda span: span.start):
        if span.kind == "event":
            events[span.id] += [span] if span not in events[span.id] else []
        elif span.id not in by_id or len(span.messages) > len(by_id[span.id].messages):
            by_id[span.id] = span
    for span_id, own in events.items():
        span = by_id.setdefault(span_id, Span(id=span_id, trace_id=own[0].trace_id, start=own[0].start))
        if span.kind == "other" and not span.convention and any(event.messages for event in own):
            span.kind, span.convention = "model", own[0].convention
        span.inputs = span.inputs or [message for event in own for message in event.inputs]
        span.outputs = span.outputs or next((event.outputs for event in own if event.outputs), ())
        for event in own:
            span.feedback |= event.feedback
            span.tools, span.usage = span.tools or event.tools, span.usage or event.usage
            span.model, span.response_id = span.model or event.model, span.response_id or event.response_id
    return _each_model_call_once(sorted(by_id.values(), key=lambda span: span.start))


def _each_model_call_once(spans: Sequence[Span]) -> list[Span]:
    """Merge two spans of one model call, as when a client and its instrumentation both record it."""
    by_id, seen = {span.id: span for span in spans}, dict[str, Span]()
    for span in (span for span in spans if span.kind == "model"):
        outer = next((one for one in _ancestors(span, by_id) if one.kind in ("model", "tool")), None)
        twin = seen.setdefault(f"{span.response_id or span.start}{[message[:3] for message in span.messages]}", span)
        is_inner = outer is not None and outer.kind == "model"
        kept = outer if outer and is_inner else twin
        if is_inner and span.outputs and not kept.outputs:
            span.usage, kept.kind = span.usage or kept.usage, "other"
        elif kept is not span and (is_inner or span.outputs) and not _calls([span]) - _calls([kept]):
            kept.usage, kept.tools = kept.usage or span.usage, kept.tools or span.tools
            span.kind, span.inputs, span.outputs = "other", (), ()
    return list(spans)


def _ancestors(span: Span, by_id: Mapping[str, Span]) -> Iterator[Span]:
    seen = {span.id}
    while (parent := by_id.get(span.parent_id or "")) and parent.id not in seen:
        seen.add((span := parent).id)
        yield parent


def conversation_of(spans: Sequence[Span], labels: Labels) -> Conversation | None:
    """Join one trace's spans. Returns None if it is no agent's, such as a health check, or raises ValueError."""
    by_id = {span.id: span for span in spans}
    # What a tool does inside, such as to run another agent, is no step of this one.
    own = [span for span in spans if not any(one.kind == "tool" for one in _ancestors(span, by_id))]
    models = [span for span in own if span.kind == "model" and (span.outputs or not span.error)]
    tools = [*{span.call.id if span.call else span.id: span for span in own if span.kind == "tool"}.values()]
    agents = [span for span in own if span.kind == "other" and span.messages]
    if not (tools or agents or any(span.kind == "model" for span in own)):
        return None
    if error := next((span.error for span in spans if span.error and span.parent_id not in by_id), ""):
        raise ValueError(f"the run ended in an error ({error})")
    for span in models:
        span.check_chain()
        span.inputs = [message for message in span.inputs if message.text or message.calls or message.role == "tool"]
    is_one_call = len(models) == 1 and not tools and not agents and bool(request_of(models[0].inputs))
    messages = models[0].messages if is_one_call else _complete_messages(agents, models, tools)
    failed = {span.call.id for span in tools if span.call and span.error}
    messages = [message._replace(status="error") if message.call_id in failed else message for message in messages]
    main, used = _main_call(models, request_of(messages)), _add_usage(messages, models)
    owner = {name: value for span in reversed(spans) for name, value in span.owner.items()}
    feedback = {name: score for span in reversed(own) if span.kind != "tool" for name, score in span.feedback.items()}
    return Conversation(
        messages=messages,
        details=Details(id=spans[0].trace_id, time=spans[0].start.astimezone(), **owner),
        outcome=labels.outcome(feedback),
        tools=next((span.tools for span in (main, *reversed(models)) if span and span.tools), ()),
        output_schema=main.output_schema if main else None,
        one_turn=True,
        is_one_call=is_one_call,
        other_usage=total(_usage(one) for one in spans if one.kind == "model" and one.usage and one.id not in used),
    )


def _complete_messages(agents: Sequence[Span], models: Sequence[Span], tools: Sequence[Span]) -> list[Message]:
    """Build the conversation from each source of messages in turn, and return the first that lacks nothing."""
    agent = agents[0] if agents else None
    is_state = bool(agent and request_of(agent.outputs))
    told = list(agent.outputs if is_state else agent.messages) if agent else []
    main = _main_call(models, request_of(told))
    if not main and not request_of(told):
        raise ValueError("its messages were not recorded. Turn on the capture of message content in the app")
    if not (models or tools or is_state or _names(told)):
        raise ValueError("only its outermost span is there. Export the model calls and tool calls within it too")
    ways = [told, main.messages] if main else [told]
    if main and any(one not in main.inputs for span in models for one in _latest_results(span)):
        ways.pop()  # Results were shortened or cleared in later prompts.
    elif main and request_of(main.inputs) == request_of(told) and not is_state:
        ways.reverse()  # The model was sent the earlier turns as well.
    ways.append(_from_steps(main, models, tools) if main else _from_tools(told, models, tools))
    own = [main, *(one for one in models if request_of(one.inputs) in ("", request_of(main.inputs)))] if main else []
    system = next(filter(None, map(_system, own)), [])
    for messages in filter(request_of, ways):
        # A graph's state may end in a result that is returned directly.
        ends = (is_state and messages is told) or (messages[-1].role == "assistant" and not messages[-1].calls)
        if not (fault := _what_is_missing(messages, agents, models, tools) or ("" if ends else "its reply is missing")):
            return [*(one for one in system if one not in messages), *messages]
    raise ValueError(fault)


def _main_call(models: Sequence[Span], request: str) -> Span | None:
    """The agent's own model call with the most messages. Other calls may be a guardrail's or a summariser's."""

    def fullness(span: Span) -> tuple[bool, int, int]:
        return request_of(span.inputs) == request, _names(span.messages).total(), len(span.messages)

    return max(reversed([span for span in models if request_of(span.inputs)]), key=fullness, default=None)


def _from_steps(main: Span, models: Sequence[Span], tools: Sequence[Span]) -> list[Message]:
    """Chain the model calls' outputs, with tool results from the next call's input or else from the tools' spans."""
    steps = [span for span in models if request_of(span.inputs) in ("", request_of(main.inputs))]
    steps = [span for span in steps if _names(span.outputs) or _system(span)[:1] in ([], _system(main)[:1])]
    messages, unused = list((steps[0] if request_of(steps[0].inputs) else main).inputs), list(tools)
    for span, following in itertools.zip_longest(steps, steps[1:]):
        calls = [call for message in span.outputs for call in message.calls]
        results = list(_latest_results(following)) if following and calls else []
        for call in calls:
            fitting = [one for one in unused if one.call and one.call.id == call.id]
            if fitting := fitting or [one for one in unused if one.call and one.call[1:] == call[1:]]:
                unused.remove(fitting[0])
                if len(results) < len(calls) and not any(one.call_id == call.id != "" for one in results):
                    results += _result(call, fitting[0])
        messages += [*span.outputs, *results] if calls or not following else []
    return messages


def _from_tools(told: Sequence[Message], models: Sequence[Span], tools: Sequence[Span]) -> list[Message]:
    """Build the messages from tool spans alone. Tools that ran between two model calls count as called together."""
    start = max(at for at, message in enumerate(told) if message.role == "user") + 1
    steps = defaultdict[Any, list[Span]](list)
    for span in tools:
        steps[sum(model.start <= span.start for model in models) if models else span.id].append(span)
    if len(steps) < len(models) - 1 and steps:
        raise ValueError("a model call asked for a tool whose span is not there")
    messages = list(told[:start])
    for step in steps.values():
        if not all(span.call for span in step):
            raise ValueError("its tools' arguments were not recorded. Turn on the capture of content in the app")
        calls = [(span.call, span) for span in step if span.call]
        messages.append(Message("assistant", calls=tuple(call for call, _ in calls)))
        messages += [result for call, span in calls for result in _result(call, span)]
    return [*messages, *told[start:][-1:]]


def _result(call: ToolCall, span: Span) -> list[Message]:
    results = span.outputs or ([Message("tool", span.error)] if span.error else [])
    return [one._replace(call_id=call.id, status="error" if span.error else one.status) for one in results]


def _what_is_missing(
    messages: Sequence[Message], agents: Sequence[Span], models: Sequence[Span], tools: Sequence[Span]
) -> str:
    """Describe anything that the spans record and `messages` do not show, or return an empty string."""
    spans, has = [*agents, *models], _names(messages)
    if gap := next((one.gap for span in spans for one in span.outputs if one.gap and one not in messages), ""):
        return gap
    results = [message for message in messages if message.role == "tool"]
    asked, answered = [call for one in messages for call in one.calls], {result.call_id for result in results}
    if len(results) < len(asked):
        call = next((call for call in asked if call.id not in answered), asked[-1])
        return f"the result of {call.name[:80]} was not recorded. Trace the tools as well as the model"
    # A tool's span may have other arguments than the model gave, such as defaults, and later prompts may have none.
    records = [_names(span.inputs) for span in spans] + [_names(span.outputs) for span in agents]
    lost = [name for record in (*records, Counter(span.tool for span in tools)) for name in record - has]
    lost += [name for name, _ in _calls(models) - Counter((call.name, _text(call)) for call in asked)]
    if lost:
        return f"a call of {lost[0][:80]} is recorded outside its messages, as a second agent's would be"
    seen = [message for span in spans for message in span.messages]
    seen += [one for span in tools if span.call for one in (Message("", calls=(span.call,)), *_result(span.call, span))]
    if len(results) > len(asked) or {one.call_id for span in models for one in _latest_results(span)} - answered:
        return "a tool's result is recorded without its call"
    filled = {call[:2] for one in seen for call in one.calls if call.args} | {one.call_id for one in seen if one.text}
    empty = {call[:2] for call in asked if not call.args} | {result.call_id for result in results if not result.text}
    return "its spans differ on a call's arguments or result" if filled & empty - {""} else ""


def _latest_results(span: Span) -> Sequence[Message]:
    """The tool results at the end of a model call's input, which the model had not seen before."""
    return span.inputs[max((at + 1 for at, one in enumerate(span.inputs) if one.role != "tool"), default=0) :]


def _add_usage(messages: list[Message], models: Sequence[Span]) -> set[str]:
    """Give each model call's usage to the message that it gave, and return the ids of those calls."""
    counted = set[str]()
    for place, message in reversed(list(enumerate(messages))):
        left = (span for span in reversed(models) if span.id not in counted)
        fitting = (span for span in left if not span.outputs or _is_same(span.outputs[0], message))
        if message.role == "assistant" and (span := next(fitting, None)):
            counted.add(span.id)
            messages[place] = message._replace(usage=_usage(span, message), model=span.model or message.model)
    return counted


def _is_same(one: Message, other: Message) -> bool:
    return one.calls[0][1:] == other.calls[0][1:] if one.calls and other.calls else one[:3] == other[:3]


def _usage(span: Span, message: Message | None = None) -> Usage:
    usage = span.usage or (message and message.usage) or Usage(calls=1)
    return usage.model_copy(update={"seconds": round(max(span.seconds, 0), 3)})


def request_of(messages: Sequence[Message]) -> str:
    return next((message.text for message in reversed(messages) if message.role == "user"), "")


def _system(span: Span) -> list[Message]:
    return [message for message in span.inputs if message.role == "system"]


def _names(messages: Iterable[Message]) -> Counter[str]:
    return Counter(call.name for message in messages for call in message.calls)


def _calls(models: Iterable[Span]) -> Counter[tuple[str, str]]:
    return Counter((call.name, _text(call)) for span in models for one in span.outputs for call in one.calls)


def _text(call: ToolCall) -> str:
    return json.dumps(call.args, sort_keys=True)
