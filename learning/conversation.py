"""Build the `Trace` of a conversation. The graph, the middleware, `Learning` and the importer all use `trace_of`.

trace = trace_of(messages, tools, run_id="3f2a9c81d07e", time=now, subject="ann", read_only=settings.read_only)
"""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from evomagentic.core.clipping import storable
from evomagentic.core.ledgers import ASSISTANT
from evomagentic.core.tool_spec import ToolSpec, specs_of
from evomagentic.core.trace import ModelCall, Trace, TracedCall, TracedMessage
from evomagentic.core.usage import Usage
from evomagentic.learning.importers.messages import read_message
from evomagentic.learning.messages import OURS, Message, ToolCall, from_langchain, maker_of


class _Step(NamedTuple):
    """A user's or an assistant's message, with the result of each of its tool calls, by the call's index."""

    message: Message
    results: dict[int, Message]


def trace_of(
    messages: Iterable[Any],
    tools: Iterable[Any] = (),
    *,
    run_id: str,
    time: datetime,
    subject: str | None = None,
    read_only: Collection[str] = (),
    context: Any = None,
    instructions: Sequence[str] = (),
    output_schema: dict[str, Any] | None = None,
    agent: str = ASSISTANT,
) -> Trace:
    """The trace of a conversation's last request, as far as it has got.

    Args:
        messages: The whole conversation: LangChain's messages, OpenAI's or Anthropic's, or `Message`s.
        tools: All that the model is offered, in any form that `ToolSpec.of` takes.
        run_id: The request's id.
        time: The clock when the request came.
        subject: Whom it is for.
        read_only: The setting of that name.
        context: The app's runtime context. Its plain values are kept.
        instructions: The rules and notes in force, which follow the system messages.
        output_schema: The JSON schema that the reply has to fit.
        agent: Who made the calls that no learner made.

    Returns:
        The trace. Its `gap` says what it cannot show, such as a picture in the request or a call with no result.

    Raises:
        ValueError: A message is in none of those forms.
    """
    reader = _Reader({spec.name: spec for spec in specs_of(tools, read_only)}, read_only, agent)
    *earlier, last = _turns(read_messages(messages))
    for turn in earlier:
        reader.pass_over(turn)
    known = {"run_id": run_id, "time": time, "subject": subject, "output_schema": output_schema}
    return reader.trace(last, instructions, context=plain_values(context), **known)


def turns_of(
    messages: Iterable[Any],
    tools: Iterable[Any] = (),
    *,
    time: datetime,
    subject: str | None = None,
    read_only: Collection[str] = (),
    agent: str = ASSISTANT,
) -> Iterator[Trace]:
    """Yield the trace of every request in a conversation, in one pass. The traces have no `run_id` yet."""
    reader = _Reader({spec.name: spec for spec in specs_of(tools, read_only)}, read_only, agent)
    for turn in _turns(read_messages(messages)):
        if turn and _is_request(turn[0]):
            yield reader.trace(turn, (), run_id="", time=time, subject=subject)
        reader.pass_over(turn)


def read_messages(messages: Iterable[Any]) -> list[Message]:
    """Convert messages of any form that `trace_of` takes to `Message`s."""
    read = []
    for given in messages:
        if isinstance(given, Message):
            read.append(given)
        elif isinstance(given, BaseMessage):
            read.append(from_langchain(given))
        else:
            given = given.model_dump(exclude_none=True) if isinstance(given, BaseModel) else given
            read += read_message(list(given) if isinstance(given, tuple) else given)
    return read


def plain_values(context: Any) -> dict[str, str | int | float | bool]:
    """The strings, numbers and booleans of a runtime context, be it a mapping, a dataclass or a pydantic model."""
    if dataclasses.is_dataclass(context):
        context = {field.name: getattr(context, field.name) for field in dataclasses.fields(context)}
    values = dict(context) if isinstance(context, Mapping | BaseModel) else {}
    return {
        str(name): storable(value) if isinstance(value, str) else value
        for name, value in values.items()
        if isinstance(value, str | int | float)
    }


class _Reader:
    """Reads a conversation turn by turn, collecting the history and system messages that later traces need."""

    def __init__(self, specs: Mapping[str, ToolSpec], read_only: Collection[str], agent: str) -> None:
        self._specs, self._read_only, self._agent = specs, read_only, agent
        self._history: list[TracedMessage] = []
        self._system: list[str] = []

    def pass_over(self, turn: Sequence[Message]) -> None:
        self._system += [message.text for message in turn if message.role == "system"]
        number = 0
        for step in _steps(turn)[0]:
            message = step.message
            self._history.append(TracedMessage(role=message.role, text=message.text, calls=self._calls(step, number)))
            number += message.role == "assistant"

    def trace(self, turn: Sequence[Message], instructions: Sequence[str], **known: Any) -> Trace:
        """Build one turn's trace. Messages that middleware added after the request count as instructions."""
        if not (turn and _is_request(turn[0])):
            turn = [Message("user", gap="it has no message from the user"), *turn]
        request, *later = turn
        told = [*self._system, *(m.text for m in later if m.role in ("system", "user")), *instructions]
        steps, stray = _steps([message for message in later if message.role != "user"])
        unanswered = [call for step in steps for at, call in enumerate(step.message.calls) if at not in step.results]
        gaps = [
            *(message.gap for message in turn),
            *(f"a tool's result answers the call {result.call_id[:80]!r}, which was not made" for result in stray),
            *(f"the call of {call.name[:80]} has no result" for call in unanswered),
        ]
        return Trace(
            request=request.text.strip(),
            instructions=tuple(dict.fromkeys(filter(None, map(str.strip, told)))),
            history=tuple(self._history),
            calls=tuple(call for number, step in enumerate(steps) for call in self._calls(step, number)),
            tools=tuple(self._specs.values()),
            model_calls=tuple(_model_call(one.message, at) for at, one in enumerate(steps) if _is_models(one.message)),
            reply=steps[-1].message.text if steps and not steps[-1].message.calls else "",
            gap=next(filter(None, gaps), ""),
            **known,
        )

    def _calls(self, step: _Step, number: int) -> tuple[TracedCall, ...]:
        calls = []
        for place, result in sorted(step.results.items()):
            call = step.message.calls[place]
            spec = self._specs.get(call.name)
            calls.append(
                TracedCall(
                    name=call.name,
                    args=call.args,
                    result=result.text,
                    status=result.status,
                    approved=False if result.status == "refused" else result.approved,
                    read_only=(spec or ToolSpec.of({"name": call.name}, self._read_only)).read_only,
                    agent=maker_of(call.id) or self._agent,
                    turn=1,
                    step=number,
                    declared=tuple(spec.parameters.get("properties", ())) if spec else None,
                )
            )
        return tuple(calls)


def _is_request(message: Message) -> bool:
    return message.role == "user" and not message.added


def _turns(messages: Sequence[Message]) -> list[Sequence[Message]]:
    """Split messages into turns. The first item is whatever precedes the first request, and may be empty."""
    starts = [place for place, message in enumerate(messages) if _is_request(message)]
    return [messages[start:end] for start, end in itertools.pairwise([0, *starts, len(messages)])]


def _steps(messages: Sequence[Message]) -> tuple[list[_Step], list[Message]]:
    """Pair tool calls with their results. Return the steps, and any results that match no call."""
    steps, stray, waiting, previous = list[_Step](), [], list[tuple[ToolCall, dict[int, Message], int]](), ""
    for message in messages:
        if message.role == "tool":
            # Some apps give every call one id, or none. The result goes to the earliest call that fits.
            fitting = (one for one in waiting if message.call_id in ("", one[0].id) or not one[0].id)
            if found := next(fitting, None):
                waiting[:] = [one for one in waiting if one is not found]
                found[1][found[2]] = message
            else:
                stray.append(message)
        elif message.role != "system":
            step, before = _Step(message, {}), 0
            if previous == message.role == "assistant" and not (message.usage and steps[-1].message.usage):
                first, results = steps.pop()  # The Responses API gives one reply as several items.
                step, before = _Step(_joined(first, message), results), len(first.calls)
            elif message.role == "user":
                waiting.clear()
            steps.append(step)
            waiting += [(call, step.results, at) for at, call in enumerate(message.calls, before)]
        previous = message.role
    return steps, stray


def _joined(first: Message, second: Message) -> Message:
    return first._replace(
        text="\n".join(filter(None, [first.text, second.text])),
        calls=first.calls + second.calls,
        usage=first.usage or second.usage,
        model=first.model or second.model,
    )


def _is_models(message: Message) -> bool:
    """Whether a model, and not a learner, gave an assistant's message."""
    return message.model != OURS and not (message.calls and all(maker_of(call.id) for call in message.calls))


def _model_call(message: Message, step: int) -> ModelCall:
    usage = message.usage or Usage(calls=1)
    return ModelCall(model=message.model, usage=usage, step=step, text=message.text if message.calls else "")
