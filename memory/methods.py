"""Methods: which agents and tools dealt with a kind of request, in what order, and with which arguments' names.

They are what subjects learn from each other, so a method is made only of names that the operator's own code declares.
Each run's row also keeps the words of its request, which code matches and no prompt is shown.
"""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, Row, bindparam, delete, insert, select, union

from evomagentic.backends.storage.tables import methods
from evomagentic.core.episode import Episode, LogEvent
from evomagentic.core.trace import Trace, TracedCall
from evomagentic.memory.episode_summary import sound_turns
from evomagentic.memory.intent import Intent, asks_the_same, cues, intent_of
from evomagentic.memory.task_types import type_of

_MOST_STEPS = 12
_UNCONFIRMED = 0.1
"""What a run counts for when nobody has confirmed its outcome."""

_c = methods.c
_TYPES = _c.type.in_(bindparam("types", expanding=True))
_LATEST = select(_c.run_id).where(_c.namespace == bindparam("namespace"), _c.method.is_not(None))
_LATEST = _LATEST.order_by(_c.event.desc()).limit(100)
_CANDIDATES = select(methods).where(
    _c.run_id.in_(union(select(_LATEST.subquery()), select(_LATEST.where(_TYPES).subquery())))
)
_REMOVE = delete(methods).where(_c.run_id == bindparam("run"))
_TROUBLED = select(_c.run_id).where(_c.namespace == bindparam("namespace"), _c.troubled.is_(True), _TYPES).limit(1)


class MethodStep(BaseModel, frozen=True):
    """An agent's call of a tool, with the names of the arguments that it gave."""

    agent: str
    tool: str = ""
    """Empty for a turn in which the agent called none."""
    arguments: tuple[str, ...] = ()
    read_only: bool = True


@dataclass(frozen=True)
class Method:
    """Some steps, and the runs that took them."""

    id: str
    steps: tuple[MethodStep, ...]
    runs: Sequence[Row[Any]]
    """The rows of the runs that went this way, the latest first."""

    @property
    def agents(self) -> list[str]:
        return [agent for agent, _ in itertools.groupby(step.agent for step in self.steps)]

    def confirmed(self, good: bool) -> int:
        return sum(run.confirmed and run.good is good for run in self.runs)

    @property
    def score(self) -> float:
        """Its successes less its failures. A run that ended well and that nothing judged is an unconfirmed success."""
        return sum((1 if run.confirmed else _UNCONFIRMED) * (-1 if run.good is False else 1) for run in self.runs)


def cues_of(intent: Intent, steps: Sequence[MethodStep]) -> Intent:
    """The words with which a request asked for a method's side effects."""
    others = [name for step in steps for name in (*step.arguments, step.tool * step.read_only)]
    return cues(intent, [step.tool for step in steps if not step.read_only], others)


class Methods:
    """One namespace's methods. Every subject reads them all."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def apply(self, event: LogEvent) -> None:
        episode, outcome = event.episode, event.outcome
        for name in event.forgotten:
            gone = (_c.run_id == name) | (_c.method == name)
            self._connection.execute(delete(methods).where(_c.namespace == self._namespace, gone))
        if episode is None:
            return
        self._connection.execute(_REMOVE, {"run": episode.run_id})
        taken_back = outcome is None and event.kind == "outcome"
        if taken_back or episode.excuses(outcome) or episode.used.skill:
            return
        good = outcome.good if outcome else None if episode.status == "done" else False
        steps = _steps(episode, event.trace) if event.trace else []
        body = [step.model_dump(mode="json") for step in steps]
        row = {
            "run_id": episode.run_id,
            "method": f"m{hashlib.sha256(json.dumps(body).encode()).hexdigest()[:11]}" if steps else None,
            "namespace": self._namespace,
            "subject": event.subject,
            "type": type_of(episode),
            "good": good,
            "confirmed": bool(outcome and outcome.confirmed),
            "troubled": good is False or _wandered(episode, event.trace),
            "steps": body,
            "intent": sorted(intent_of(episode.task)) if steps else [],
            "event": event.number,
            "time": event.time,
        }
        self._connection.execute(insert(methods), row)

    def troubled(self, types: Collection[str]) -> bool:
        """Whether any subject's run of a type has failed or wandered."""
        return self._connection.scalar(_TROUBLED, {"namespace": self._namespace, "types": list(types)}) is not None

    def best_for(self, request: str, types: Collection[str], agents: Collection[str]) -> Method | None:
        """The method with the best record on requests that asked for the same as this one."""
        intent = intent_of(request)
        rows = self._connection.execute(_CANDIDATES, {"namespace": self._namespace, "types": list(types)}).all()
        suitable = []
        for method in _grouped(rows):
            if not set(method.agents) <= set(agents):
                continue
            earlier = {frozenset(run.intent) for run in method.runs}
            named = {one: cues_of(one, method.steps) for one in earlier}
            if any(step.tool for step in method.steps):
                same = {one for one in earlier if asks_the_same(intent, one, named[one], earlier)}
            else:
                same = earlier  # It names agents alone, and for that the type is enough.
            # A request that tells a long story first may get a type of its own, and still name the action.
            runs = [
                run
                for run in method.runs
                if (one := frozenset(run.intent)) in same and (run.type in types or named[one])
            ]
            suitable.append(Method(method.id, method.steps, runs))
        best = max(suitable, key=lambda method: (method.score, -len(method.steps), method.id), default=None)
        return best if best and best.score > 0 else None

    def starting_with(self, prefix: str = "") -> list[Method]:
        """By id, the latest used first."""
        query = select(methods).where(_c.namespace == self._namespace, _c.method.startswith(prefix, autoescape=True))
        return _grouped(self._connection.execute(query).all())


def _grouped(rows: Sequence[Row[Any]]) -> list[Method]:
    runs: dict[str, list[Row[Any]]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: -row.event):
        runs[row.method].append(row)
    return [Method(name, tuple(MethodStep(**step) for step in same[0].steps), same) for name, same in runs.items()]


def _steps(episode: Episode, trace: Trace) -> list[MethodStep]:
    """The work that stood. A step that is repeated straight away, as for each of several orders, counts once."""
    steps = []
    for turn in sound_turns(episode):
        calls = [call for call in trace.calls if call.turn == turn.number and call.status == "ok"]
        made = [_step(turn.agent, call) for call in calls if call.declared is not None]
        steps += made or [MethodStep(agent=turn.agent)]
    steps = [step for step, _ in itertools.groupby(steps)]
    return steps if len(steps) <= _MOST_STEPS else []


def _step(agent: str, call: TracedCall) -> MethodStep:
    """A model can make up an argument's name, out of anything that it has read. Only declared ones are kept."""
    arguments = tuple(name for name in call.declared or () if name in call.args)
    return MethodStep(agent=agent, tool=call.name, arguments=arguments, read_only=call.read_only or call.built_in)


def _wandered(episode: Episode, trace: Trace | None) -> bool:
    """Whether work was wasted: a turn failed or was rejected, a call went wrong, or one was repeated to no effect."""
    turns = [turn for turn in episode.transcript.turns if not turn.advice and turn.plan >= 0]
    calls = trace.calls if trace else ()
    made = [(call.name, json.dumps(call.args, sort_keys=True), call.result, call.reference) for call in calls]
    detour = len(sound_turns(episode)) < len(turns) or any(call.status == "error" for call in calls)
    return _came_too_early(calls) or (not episode.disturbed and (detour or len(set(made)) < len(made)))


def _came_too_early(calls: Sequence[TracedCall]) -> bool:
    """Whether a tool failed, and worked once another had been called. That is a matter of order, and no outage."""
    worked_at: dict[str, int] = {}
    for place, call in reversed(list(enumerate(calls))):
        if call.status == "ok":
            worked_at[call.name] = place
        elif call.status == "error" and any(at < worked_at.get(call.name, 0) for at in worked_at.values()):
            return True
    return False
