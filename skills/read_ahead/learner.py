"""Read-ahead as a learner: it makes reads before a model call, notes each finished turn, and trains now and then."""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.episode import LogEvent
from evomagentic.core.learner import Action, Learner, Situation, Store, Workshop
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_READ_AHEAD, Trace
from evomagentic.skills.read_ahead.linear import digest
from evomagentic.skills.read_ahead.predictor import types_of
from evomagentic.skills.read_ahead.records import UNDEFINED, Note, Records, Serving, Update, stored
from evomagentic.skills.read_ahead.training import TURNS, is_the_agents
from evomagentic.skills.read_ahead.trials import Trial
from evomagentic.skills.read_ahead.values import outcome_of

UNLIKELY = "no look-up is likely enough to pay for its tokens"
HELD_OUT = "this conversation is held out, to check the reads against the agent's own"


class ReadAhead(Learner):
    """Makes the look-ups that the agent would make next. The model sees their true results, and decides the rest.

    `read_only` is the setting of that name, which also holds for runs that were stored without it.
    """

    name = BY_READ_AHEAD

    def __init__(self, home: Home, read_only: Collection[str] = ()) -> None:
        self._home, self._read_only = home, read_only

    def act(self, situation: Situation) -> Action | None:
        trace, store = situation.trace, situation.store
        if trace is None or not trace.tools:
            return None
        if not any(tool.read_only for tool in trace.tools):
            return Action(reason="no tool is declared read-only")
        # Unwanted reads must not use up the app's limit on tool calls, so half of what is left is kept for the agent.
        room = None if situation.calls_left is None else situation.calls_left // 2
        if room == 0 or (situation.steps_left is not None and situation.steps_left < 2):
            return Action(reason="the app's limit on calls or steps is near")
        serving = Serving(**stored(store.connection, store.namespace, "serving"))
        predictor = serving.predictor(store.connection, store.namespace)
        left = {tool.name: _left_to_the_agent(tool, serving) for tool in trace.tools if tool.name in predictor.habits}
        if not left:
            return Action(reason="it has not yet seen the agent use these tools in enough conversations")
        if not situation.frozen and _is_held_out(trace, serving.held_out):
            return Action(reason=HELD_OUT)
        if calls := predictor.reads(trace, [name for name, why in left.items() if not why])[:room]:
            reason = f"the agent was likely to call {', '.join(dict.fromkeys(call.name for call in calls))} next"
            return Action(calls=tuple(calls), together=True, by="read_ahead", reason=reason)
        reasons = [f"{name} is left to the agent: {why}" for name, why in left.items() if why]
        return Action(reason="; ".join(reasons) or UNLIKELY)

    def learn(self, event: LogEvent, store: Store) -> None:
        trace = event.trace
        if event.forgotten:
            Note().keep(store.connection, store.namespace, event.number)
        elif event.kind == "episode" and trace and (trace.tools or trace.calls or trace.history) and not trace.gap:
            if any(call.reference and call.agent == BY_READ_AHEAD for call in trace.calls):
                trace = Traces(store.connection, store.namespace).whole(trace)
            _note(trace).keep(store.connection, store.namespace, event.number)

    def study(self, store: Store, workshop: Workshop) -> None:
        self.update(store.namespace, seconds=0)

    def update(self, namespace: str, seconds: float = -1) -> None:
        """Learn from the turns so far. Wait up to `seconds` for another process's update, or for ever if negative."""
        with self._home.database.lock(f"{self.name}/{namespace}", seconds) as free:
            if free:
                Update(self._home.engine, namespace, self._read_only).run()


class ToolFigures(NamedTuple):
    served: int
    """The reads that were made ahead."""
    wanted_share: float | None
    """The share of predicted reads that the agent made too, in held-out conversations. None before any trial."""
    calls_saved_per_read: float | None
    stopped_reason: str


def figures(connection: Connection, namespace: str) -> dict[str, ToolFigures]:
    """Return the figures that `stats` shows for each tool that has been read ahead, tried or stopped."""
    stopped = Serving(**stored(connection, namespace, "serving")).stopped
    records, found = Records(**stored(connection, namespace, "records")), {}
    for tool in sorted({*records.served, *stopped, *(name for _, tried in records.trials for name in tried)}):
        reads, wanted, calls, _ = Trial.total(records.trials_of(tool))
        share, saved = (wanted / reads, calls / reads) if reads else (None, None)
        found[tool] = ToolFigures(records.served.get(tool, 0), share, saved, stopped.get(tool, ""))
    return found


def _fingerprint(tool: ToolSpec) -> int:
    return digest(json.dumps([tool.description, tool.parameters], sort_keys=True))


def _left_to_the_agent(tool: ToolSpec, serving: Serving) -> str:
    if not tool.read_only:
        return "it is not declared read-only"
    if tool.needs_approval or tool.return_direct:
        return "it may wait for approval" if tool.needs_approval else "its result would be the reply"
    if {_fingerprint(tool), UNDEFINED}.isdisjoint(serving.used.get(tool.name, ())):
        return "its description or schema has changed, and the agent has not used it since"
    return serving.stopped.get(tool.name, "")


def _requests(trace: Trace) -> list[str]:
    """Return the subject and the user's messages. A `run=` subject changes every turn, so it is left blank."""
    subject = "" if (trace.subject or "").startswith("run=") else trace.subject or ""
    return [subject, *(message.text.strip() for message in trace.history if message.role == "user"), trace.request]


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]


def _is_held_out(trace: Trace, one_in: int) -> bool:
    """Whether to read nothing ahead in this conversation, so that it shows what the agent wants by itself.

    The answer is the same at every step. The date is hashed too, so a common opening is held out only on some days.
    """
    opening = _digest([*_requests(trace)[:2], trace.time.date().isoformat()])
    return int(opening, 16) % one_in == 0 and not any(call.agent == BY_READ_AHEAD for call in trace.all_calls)


def _note(trace: Trace) -> Note:
    requests, used = _requests(trace), {call.name for call in trace.calls}
    prints = {tool.name: _fingerprint(tool) for tool in trace.tools if tool.name in used}
    return Note(
        run_id=trace.run_id,
        conversation=_digest(requests),
        continues=_digest(requests[:-1]) if (len(requests) - 2) % TURNS else "",
        watched=trace.reasons.get(BY_READ_AHEAD) != UNLIKELY and all(map(is_the_agents, trace.all_calls)),
        declared=[f"{tool.name} {digest(types_of(tool))}" for tool in trace.tools if tool.read_only]
        or [call.name for call in trace.calls if call.read_only],
        calls=[
            (call.name, digest(outcome_of(call)[0]), prints.get(call.name, UNDEFINED) if is_the_agents(call) else None)
            for call in trace.calls
            if is_the_agents(call) or call.agent == BY_READ_AHEAD
        ],
    )
