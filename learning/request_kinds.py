"""Sort a namespace's runs into kinds of request, for `stats`: by the tools that they used, or else by task type."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, select

from evomagentic.backends.storage.tables import events, runs, task_types
from evomagentic.core.result import Result
from evomagentic.learning.hosted_runs import HOST, IMPORT
from evomagentic.skills.kinds import Kind, kinds

_WITHOUT_TOOLS = ("other work", "no tool calls")
"""The kinds in which procedures leave all that is not theirs."""


@dataclass(frozen=True)
class PastRun:
    """What `stats` needs of a run's record."""

    id: str
    started: float
    text: str
    result: Result
    options: dict[str, Any]

    @property
    def imported(self) -> bool:
        return self.options.get(HOST) == IMPORT


def past_runs(connection: Connection, namespace: str, subject: str | None) -> list[PastRun]:
    """The oldest first. The answers are left behind, and all but the start of each task."""
    query = select(runs.c.id, runs.c.started, runs.c.task, runs.c.result, runs.c.options).filter_by(namespace=namespace)
    rows = connection.execute((query.filter_by(subject=subject) if subject else query).order_by(runs.c.started))
    unread = {"answer": "", "diff": "", "data": None}
    return [PastRun(r.id, r.started, r.task["text"][:300], Result(**r.result | unread), r.options) for r in rows]


def kinds_of(connection: Connection, namespace: str, past: Sequence[PastRun]) -> list[Kind]:
    """Each run is in one. A run that a skill served is in that skill's, however it was worded."""
    found = kinds(connection, namespace, {run.id for run in past})
    of_a_skill = {kind.name: kind for kind in found if kind.skill}
    home = {run_id: kind for kind in found for run_id in kind.runs}
    types, by_type = _types(connection, namespace), defaultdict(list)
    for kind in found:
        kind.runs = []
    for run in past:
        kind = of_a_skill.get(run.result.used.skill or "") or home[run.id]
        if not kind.skill and kind.name in _WITHOUT_TOOLS and (run.id in types or run.result.used.skill):
            by_type[types.get(run.id) or run.result.used.skill].append(run)
        else:
            kind.runs.append(run.id)
    typed = [_of_a_type(connection, str(name), own) for name, own in by_type.items()]
    others = [
        replace(kind, name=f"other {kind.name}") if kind.name in of_a_skill and not kind.skill else kind
        for kind in found
    ]
    return [kind for kind in (*others, *typed) if kind.runs]


def _types(connection: Connection, namespace: str) -> dict[str, str]:
    """Of the runs that have one."""
    merged = select(task_types.c.id, task_types.c.stands_for).filter_by(namespace=namespace)
    current = {row.id: row.stands_for for row in connection.execute(merged)}
    query = select(events.c.about, events.c.body["episode"]["typing"]["id"].as_string())
    rows = connection.execute(query.filter_by(namespace=namespace, kind="episode"))
    return {run_id: current.get(name, name) for run_id, name in rows if name}


def _of_a_type(connection: Connection, name: str, own: Sequence[PastRun]) -> Kind:
    kind = Kind(f"tasks of type {name}", [run.id for run in own])
    if served := [run for run in own if run.result.used.skill]:
        return replace(kind, name=str(served[-1].result.used.skill), standing="serving")
    if len(own) == 1:
        return replace(kind, reason="it has come up only once")
    if (confirmed := sum(run.result.correct is True for run in own)) < len(own) and confirmed < 3:
        unlock = "confirm a few more with `evomagentic feedback RUN --good`, a check or an answer key"
        return replace(kind, reason=f"only {confirmed} of its runs are confirmed as right", unlock=unlock)
    return replace(kind, reason="no function has passed its confirmed runs", unlock="give --teacher a stronger model")
