"""What the bandits chose, and the rewards that followed. None of it holds a task's text, so subjects share it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select

from evomagentic.backends.storage.tables import choices, rewards
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.bandit import Pull

NEW_UNTIL = 3
"""A type with fewer confirmed choices is new, and goes by how other new types have fared."""
MOST_WAITING = 3
"""No trial is made while this many wait for an outcome, since without outcomes trials are pure loss."""

WINDOW = 200
_c = choices.c

Credit = Callable[[str, Sequence[str]], Iterable[str]]
"""From the arm that was chosen and the learners that had a part in the run, the arms that its outcome counts for."""


class Choice(BaseModel, frozen=True):
    run_id: str
    bandit: str
    turn: int = 0
    type: str
    context: str = ""
    """Evidence is kept apart by it, within a type."""
    new: bool = False
    arm: str
    probability: float
    trial: bool
    reason: str


@dataclass(frozen=True)
class Evidence:
    pulls: list[Pull]
    new: bool
    may_try: bool
    helpers: Collection[str]
    """The learners that had a part in any of the runs."""
    latest: int
    """It grows with every choice, so that the same task need not get the same draw again."""

    def qualified(self, reason: str) -> str:
        return (
            f"{reason} The type is new, so that counts the first runs of all types."
            if self.new and self.pulls
            else reason
        )


class Choices:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def note(self, choice: Choice) -> None:
        self._connection.execute(delete(choices).filter_by(**choice.model_dump(include={"run_id", "bandit", "turn"})))
        row = {**choice.model_dump(), "namespace": self._namespace, "confirmed": False}
        self._connection.execute(insert(choices).values(row))

    def of_run(self, run_id: str, bandit: str | None = None) -> list[Choice]:
        rows = self._connection.execute(select(choices).filter_by(run_id=run_id).order_by(_c.number)).mappings()
        return [Choice(**row) for row in rows if bandit in (None, row["bandit"])]

    def evidence(
        self, bandit: str, task_type: str, context: str = "", credit: Credit | None = None, pooled: bool = False
    ) -> Evidence:
        """With `pooled`, a new type gets the evidence of all types from when they were new."""
        mine = [_c.namespace == self._namespace, _c.bandit == bandit]
        typed = [*mine, _c.type.in_(aliases(self._connection, self._namespace, task_type))]
        rows = self._confirmed(typed)
        new = pooled and len({row.run_id for row in rows}) < NEW_UNTIL
        scope = [*mine, _c.new.is_(True)] if new else typed
        rows = self._confirmed(scope) if new else rows
        later = select(_c.trial).where(*scope, _c.confirmed.is_(False), _c.number > (rows[0].number if rows else 0))
        waiting = self._connection.scalars(later.where(_c.trial).limit(MOST_WAITING)).all() if rows else []
        latest = rows[0].place if rows else 0
        since = len(self._connection.scalars(later.limit(WINDOW)).all())
        pulls = _pulls([row for row in reversed(rows) if row.context == context], credit)
        helpers = {name for row in rows for name in row.helpers}
        return Evidence(pulls, new, len(waiting) < MOST_WAITING, helpers, latest * WINDOW + since)

    def _confirmed(self, scope: Sequence[ColumnElement[bool]]) -> Sequence[Any]:
        """The latest first."""
        r = rewards.c
        query = select(_c.number, _c.run_id, _c.context, _c.arm, r.reward, r.good, r.helpers, r.number.label("place"))
        query = query.join(rewards, r.run_id == _c.run_id).where(*scope, _c.confirmed.is_(True))
        return self._connection.execute(query.order_by(_c.number.desc()).limit(WINDOW)).all()


def _pulls(rows: Sequence[Row[Any]], credit: Credit | None) -> list[Pull]:
    """A run counts once for an arm, however often it chose it."""
    distinct = {(row.run_id, row.arm): row for row in rows}.values()
    return [Pull(frozenset(credit(r.arm, r.helpers) if credit else [r.arm]), r.reward, r.good) for r in distinct]
