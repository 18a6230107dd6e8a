"""The stored results of replaying runs against skills that call tools: one row for each skill and run.

`replay_tests.py` does the replaying. This module only reads and writes the rows, so it is quick to import.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Integer, Row, cast, delete, func, insert, select, update

from evomagentic.backends.storage.database import batches
from evomagentic.backends.storage.tables import skill_trials

CONFIRMED_NEEDED, MATCHES_NEEDED = 3, 10
"""A skill is ready once it reproduces 3 distinct requests that were confirmed, or 10 of any kind."""

Fault = Literal["differs", "wrong", "refused", "cut short"]

_FAULTS: dict[str, str] = {
    "differs": "the agent did otherwise in run {}",
    "wrong": "it does what was marked as wrong in run {}",
    "refused": "it makes a call that a person refused in run {}",
    "cut short": "it stopped partway through its writes in run {}",
}
_c = skill_trials.c


class Finding(NamedTuple):
    """What one run shows about one version of a skill. The defaults mean that the skill would decline the request."""

    supports: str | None = None
    """Set if the skill reproduces the run. Copies of one request have the same value."""
    confirmed: bool = False
    against: Fault | None = None


class Contradiction(NamedTuple):
    run_id: str
    fault: Fault

    def __str__(self) -> str:
        return _FAULTS[self.fault].format(self.run_id)


class Support(NamedTuple):
    """How many distinct requests a skill reproduces, and how many of those were confirmed."""

    matched: int
    confirmed: int

    @classmethod
    def of(cls, findings: Collection[Finding]) -> "Support":
        supporting = [one for one in findings if one.supports]
        return cls(
            len({one.supports for one in supporting}), len({one.supports for one in supporting if one.confirmed})
        )

    @property
    def is_enough(self) -> bool:
        return self.confirmed >= CONFIRMED_NEEDED or self.matched >= MATCHES_NEEDED


class Trials:
    """Reads and writes the rows of `skill_trials`. Writes belong to the connection's transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def support(self, skill: str) -> Support:
        """Count a skill's support, but only far enough to tell whether it is ready."""
        query = select(func.max(cast(_c.confirmed, Integer))).where(_c.skill == skill, _c.supports.is_not(None))
        confirmed = self._connection.scalars(query.group_by(_c.supports).limit(MATCHES_NEEDED)).all()
        return Support(len(confirmed), sum(confirmed))

    def against(self, skill: str, approved: bool = False, limit: int = 1) -> list[Contradiction]:
        """The runs that contradict the latest version, or with `approved` the approved one."""
        column = _c.against_approved if approved else _c.against
        query = select(_c.run_id, column).where(_c.skill == skill, column.is_not(None)).limit(limit)
        return [Contradiction(*row) for row in self._connection.execute(query)]

    def predictions(self, skill: str) -> tuple[int, int]:
        """Return how many distinct held-out requests the skill matched, and how many held-out runs it missed."""
        matched = func.count(_c.supports.distinct()).filter(_c.predicted == "same")
        query = select(matched, func.count().filter(_c.predicted == "different")).where(_c.skill == skill)
        same, different = self._connection.execute(query).one()
        return same, different

    def supporting(self, skill: str, limit: int) -> list[str]:
        query = select(_c.run_id).where(_c.skill == skill, _c.supports.is_not(None))
        return list(self._connection.scalars(query.limit(limit)))

    def rows(self, skill: str, run_ids: Sequence[str]) -> dict[str, Row[Any]]:
        query = select(skill_trials).where(_c.skill == skill)
        found = (self._connection.execute(query.where(among)) for among in _among(run_ids))
        return {row.run_id: row for batch in found for row in batch}

    def skills_tried_on(self, run_ids: Sequence[str]) -> set[str]:
        return {name for among in _among(run_ids) for name in self._connection.scalars(select(_c.skill).where(among))}

    def reproduced(self, run_ids: Sequence[str], uncontradicted: bool = False) -> set[str]:
        """Return the ids among these that a skill reproduces. With `uncontradicted`, skip contradicted skills."""
        query = select(_c.run_id, _c.skill).where(_c.supports.is_not(None))
        pairs = [row for among in _among(run_ids) for row in self._connection.execute(query.where(among))]
        barred = {skill for skill in {row.skill for row in pairs} if uncontradicted and self.against(skill)}
        return {row.run_id for row in pairs if row.skill not in barred}

    def put(self, skill: str, changes: Mapping[str, Mapping[str, Any]]) -> None:
        """Set columns in the rows of these runs, adding the rows that are missing."""
        old = self.rows(skill, list(changes))
        blank = dict.fromkeys(_c.keys()) | {"skill": skill, "tried": "", "confirmed": False}
        rows = [
            {**(old[run_id]._asdict() if run_id in old else blank), **values, "run_id": run_id}
            for run_id, values in changes.items()
        ]
        self.remove(list(changes), _c.skill == skill)  # Another thread may have added one since they were read.
        if rows:
            self._connection.execute(insert(skill_trials), rows)

    def change(self, skill: str, *conditions: ColumnElement[bool], **values: object) -> None:
        self._connection.execute(update(skill_trials).where(_c.skill == skill, *conditions).values(values))

    def remove(self, run_ids: Sequence[str], *conditions: ColumnElement[bool]) -> None:
        for among in _among(run_ids):
            self._connection.execute(delete(skill_trials).where(among, *conditions))


def _among(run_ids: Sequence[str]) -> list[ColumnElement[bool]]:
    return [_c.run_id.in_(batch) for batch in batches(run_ids)]
