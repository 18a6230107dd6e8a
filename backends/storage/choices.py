"""The bandits' choices, and the rewards that followed. They hold no task's text, so all subjects share them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, bindparam, delete, func, insert, select

from evomagentic.backends.storage.tables import choices, rewards
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.bandit import Bandit, Pull, drawn

NEW_UNTIL = 3
"""A task type with fewer confirmed runs than this is new, and borrows the evidence of other new types."""
MOST_WAITING = 3
"""Exploration stops while this many trials lack an outcome, since a trial without one teaches nothing."""

WINDOW = 80
_c = choices.c
_INSERT = insert(choices)
_DELETE = delete(choices).where(
    _c.run_id == bindparam("run"), _c.bandit == bindparam("name"), _c.turn == bindparam("at")
)
_CONFIRMED = (
    select(_c.number)
    .where(_c.namespace == bindparam("space"), _c.bandit == bindparam("name"), _c.confirmed.is_(True))
    .where(_c.type.in_(bindparam("types", expanding=True)))
    .limit(1)
)

Credit = Callable[[str, Sequence[str]], Iterable[str]]
"""Maps the chosen arm and the learners that took part in a run to the arms that share its outcome."""


class Choice(BaseModel, frozen=True):
    run_id: str
    bandit: str
    turn: int = 0
    type: str
    context: str = ""
    """Separates the evidence within one task type."""
    new: bool = False
    arm: str
    probability: float
    trial: bool
    reason: str


@dataclass(frozen=True)
class BanditEvidence:
    pulls: list[Pull]
    new: bool
    may_try: bool
    helpers: Collection[str]
    """The learners that had a part in any of the runs."""
    latest: int
    """Part of the random seed. It grows with each outcome and trial, so that a repeated task gets a fresh draw."""

    def choice(self, bandit: Bandit, budget: float, seeds: Sequence[object], /, **about: str) -> Choice:
        """Draw an arm. Arms other than the best get a total probability of `budget`, or zero if `may_try` is false."""
        odds = bandit.odds(leader := bandit.leader(), budget * self.may_try)
        arm = drawn(odds, *seeds, self.latest)
        chosen = {"arm": arm, "probability": odds[arm], "trial": arm != leader, "reason": bandit.why(arm, leader)}
        return Choice.model_validate(about | chosen)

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
        self._connection.execute(_DELETE, {"run": choice.run_id, "name": choice.bandit, "at": choice.turn})
        row = {**choice.model_dump(), "namespace": self._namespace, "confirmed": False}
        self._connection.execute(_INSERT, row)

    def of_run(self, run_id: str, bandit: str | None = None) -> list[Choice]:
        rows = self._connection.execute(select(choices).filter_by(run_id=run_id).order_by(_c.number)).mappings()
        return [Choice(**row) for row in rows if bandit in (None, row["bandit"])]

    def evidence(
        self,
        bandit: str,
        task_type: str,
        arms: Sequence[str],
        context: str = "",
        credit: Credit | None = None,
        pooled: bool = False,
    ) -> BanditEvidence:
        """Return a bandit's latest rewards on a task type. With `pooled`, a new type gets all types' first runs."""
        names, confirmed = aliases(self._connection, self._namespace, task_type), _c.confirmed.is_(True)
        if not pooled and not self._connection.scalar(
            _CONFIRMED, {"space": self._namespace, "name": bandit, "types": names}
        ):
            return BanditEvidence([], new=False, may_try=True, helpers=(), latest=0)  # Most requests have no outcome.
        mine = [_c.namespace == self._namespace, _c.bandit == bandit]
        runs = select(_c.run_id).where(*mine, _c.type.in_(names), confirmed).distinct().limit(NEW_UNTIL)
        new = pooled and len(self._connection.scalars(runs).all()) < NEW_UNTIL
        scope = _c.new.is_(True) if new else _c.type.in_(names)
        query = select(_c.number, _c.run_id, _c.arm, rewards.c.reward, rewards.c.good, rewards.c.helpers)
        query = query.join(rewards, rewards.c.run_id == _c.run_id).where(*mine, scope, confirmed, _c.context == context)
        # Each arm has a window of its own, or a bad arm that is no longer chosen would seem untried again.
        windows = (query.where(_c.arm == arm).order_by(_c.number.desc()).limit(WINDOW) for arm in arms)
        rows = sorted((row for one in windows for row in self._connection.execute(one)), key=lambda row: row.number)
        trials = select(_c.type, _c.new).where(*mine, _c.trial.is_(True), _c.confirmed.is_(False))
        later = self._connection.execute(trials.where(_c.number > rows[-1].number).limit(1000)).all() if rows else []
        waiting = sum(row.new if new else row.type in names for row in later)
        latest = self._connection.scalar(select(func.max(rewards.c.number)).filter_by(namespace=self._namespace)) or 0
        helpers = {name for row in rows for name in row.helpers}
        return BanditEvidence(
            _pulls(rows, credit), new, waiting < MOST_WAITING, helpers, MOST_WAITING * latest + waiting
        )

    def alternatives(self, bandit: str, task_type: str) -> dict[str, list[str]]:
        """The arms that have had a confirmed trial on a type, by context."""
        query = select(_c.context, _c.arm).filter_by(
            namespace=self._namespace, bandit=bandit, trial=True, confirmed=True
        )
        typed = (_c.type + "").in_(aliases(self._connection, self._namespace, task_type))
        found: dict[str, list[str]] = {}
        for context, arm in self._connection.execute(query.where(typed).distinct()):
            found.setdefault(context, []).append(arm)
        return found


def _pulls(rows: Sequence[Any], credit: Credit | None) -> list[Pull]:
    """Turn rows into pulls, counting each run once for an arm however often it chose that arm."""
    distinct = {(row.run_id, row.arm): row for row in rows}.values()
    return [Pull(frozenset(credit(r.arm, r.helpers) if credit else [r.arm]), r.reward, r.good) for r in distinct]
