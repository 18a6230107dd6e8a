"""Replay a recorded conversation with learners taking part, to see what they would have saved. No tool is called.

The recording stands in for the model: it gives the turn's next recorded message, less the calls that were already made
for it. A read is wanted if the agent made it before its next write, in this turn or a later one.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from evomagentic.core.learner import Action
from evomagentic.core.trace import ModelCall, Trace, TracedCall, TracedMessage

_sorted_json = json.JSONEncoder(sort_keys=True).encode
_MOST_STEPS = 100
"""The most steps that learners take in one turn, so that a faulty learner cannot keep a replay going."""


class Replayed(NamedTuple):
    trace: Trace
    """The turn as it would have gone. Its `model_calls` are the recorded ones that would still have been made."""
    wasted: list[TracedCall]
    """The reads that the agent did not want."""
    wrong: bool
    """A learner made a write that the agent did not, or replied without one that it made, or gave another answer."""
    source: str
    """The skill or the decision that gave the reply, if the model did not."""


def call_key(name: str, args: Mapping[str, Any]) -> str:
    """The same text for two calls that a tool cannot tell apart."""
    return name + _sorted_json({key: value for key, value in args.items() if value is not None})


def messages_of(trace: Trace) -> list[TracedMessage]:
    """The trace's own turn as messages: the request, one for each step with calls, and the reply if there is one."""
    texts = {call.step: call.text for call in trace.model_calls}
    steps = groupby(
        enumerate(trace.calls), lambda numbered: numbered[0] if numbered[1].step is None else numbered[1].step
    )
    return [
        TracedMessage(role="user", text=trace.request),
        *(
            TracedMessage(role="assistant", text=texts.get(step, ""), calls=tuple(call for _, call in calls))
            for step, calls in steps
        ),
        *([TracedMessage(role="assistant", text=trace.reply)] if trace.reply else []),
    ]


def turns_of(last: Trace) -> Iterator[Trace]:
    """Every turn of a conversation, from the trace of its last one."""
    starts = [at for at, message in enumerate(last.history) if message.role == "user"]
    for start, end in zip(starts, [*starts[1:], len(last.history)], strict=False):
        said = last.history[start + 1 : end]
        steps = [message for message in said if message.calls]
        yield last.model_copy(
            update={
                "history": last.history[:start],
                "request": last.history[start].text,
                "calls": tuple(c.model_copy(update={"step": n}) for n, step in enumerate(steps) for c in step.calls),
                "model_calls": tuple(ModelCall(step=n, text=step.text) for n, step in enumerate(steps)),
                "reply": said[-1].text if said and not said[-1].calls else "",
            }
        )
    yield last


def replay(
    turns: Sequence[Trace], next_step: Callable[[Trace], Action | None], samples: Mapping[str, str] | None = None
) -> list[Replayed]:
    """Play one conversation again, asking `next_step` before each model call.

    Args:
        turns: Its recorded turns, in order.
        next_step: Is given the conversation so far.
        samples: A result of each tool, which stands in for that of a call that the recording does not hold.
    """
    recording = _Recording(turns, samples or {})
    history, replayed = turns[0].history if turns else (), []
    for number, turn in enumerate(turns):
        replayed.append(recording.play(number, turn.model_copy(update={"history": history}), next_step))
        history = (*history, *messages_of(replayed[-1].trace))
    return replayed


@dataclass(eq=False)
class _Due:
    """A recorded call that has not been made yet."""

    turn: int
    step: int
    key: str
    call: TracedCall


class _Recording:
    def __init__(self, turns: Sequence[Trace], samples: Mapping[str, str]) -> None:
        self._samples = samples
        self._reads = {tool.name for turn in turns for tool in turn.tools if tool.read_only}
        self._due = [
            _Due(number, at if call.step is None else call.step, call_key(call.name, call.args), call)
            for number, turn in enumerate(turns)
            for at, call in enumerate(turn.calls)
        ]

    def play(self, number: int, turn: Trace, next_step: Callable[[Trace], Action | None]) -> Replayed:
        recorded = {call.step: call for call in turn.model_calls}
        last = max((call.step or 0 for call in turn.calls), default=-1)
        calls: list[TracedCall] = []
        asked: list[ModelCall] = []
        wasted: list[TracedCall] = []
        wrong, step = False, 0
        while True:
            so_far = turn.model_copy(update={"calls": tuple(calls), "model_calls": tuple(asked), "reply": ""})
            action = (next_step(so_far) if step < _MOST_STEPS else None) or Action()
            own = [due for due in self._due if due.turn == number]
            if action.calls:
                for planned in action.calls:
                    call, wanted = self._make(number, planned.name, planned.args)
                    calls.append(call.model_copy(update={"agent": action.by, "step": step}))
                    wasted += [] if wanted or not call.read_only else calls[-1:]
                    wrong = wrong or not (wanted or call.read_only)
                    step += not action.together
                step += action.together
            elif own and action.reply is None:
                together = [due for due in own if due.step == own[0].step]
                self._due = [due for due in self._due if due not in together]
                calls += [due.call.model_copy(update={"step": step}) for due in together]
                asked += [recorded[own[0].step].model_copy(update={"step": step})] if own[0].step in recorded else []
                step += 1
            else:
                break
        self._due = [due for due in self._due if due.turn > number]
        if action.reply is None:
            asked += [call.model_copy(update={"step": step}) for call in turn.model_calls if call.step > last]
        else:
            # After calls, a reply is in a skill's own words. Without any, it is the answer itself.
            wrong = wrong or any(due.call.name not in self._reads for due in own)
            wrong = wrong or (not calls and _answer(action.reply) != _answer(turn.reply))
        reply = turn.reply if action.reply is None else action.reply
        trace = so_far.model_copy(update={"model_calls": tuple(asked), "reply": reply})
        return Replayed(trace, wasted, wrong, "" if action.reply is None else action.source)

    def _make(self, number: int, name: str, args: dict[str, Any]) -> tuple[TracedCall, bool]:
        """Return a learner's call with its result, and whether the agent would have made it."""
        key, reads = call_key(name, args), name in self._reads
        before_a_write = takewhile(lambda due: due.call.name in self._reads, self._due)
        for due in before_a_write if reads else (due for due in self._due if due.turn == number):
            if due.key == key:
                self._due.remove(due)
                return due.call, True
        return TracedCall(name=name, args=args, result=self._samples.get(name, ""), read_only=reads), False


def _answer(reply: str) -> Any:
    try:
        return json.loads(reply)
    except ValueError:
        return reply.strip().casefold()
