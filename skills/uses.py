"""A record of each time that a skill was tried on a live request, and of how that turned out."""

import itertools
import time
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from evomagentic.backends.storage.tables import skill_uses
from evomagentic.core.episode import LogEvent
from evomagentic.skills.skill import same_answer

TRUSTED_AFTER = 3
_RECENT = 50
_c = skill_uses.c
_ANSWERS = select(skill_uses).where(_c.run_id == bindparam("run"), _c.kind == "answered")


class Use(BaseModel, frozen=True):
    number: int
    skill: str
    version: int
    run_id: str
    kind: Literal["answered", "declined", "failed"]
    text: str
    """The skill's answer, or why it gave none."""
    rejected: bool
    """The critic rejected the answer, and the task went to the team."""
    good: bool | None
    """Whether the answer was right. None until someone confirms either."""
    audit: Literal["due", "agreed", "disagreed", "undecided"] | None
    time: float


class Uses:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def where(self, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Use]:
        query = select(skill_uses).where(*conditions).order_by(_c.number.desc()).limit(limit)
        return [Use(**row) for row in self._connection.execute(query).mappings()]

    def confirmations(self, skill: str, since: int, head_start: int) -> int:
        """Count the right answers since the last wrong or disputed one. If there was none, `head_start` counts too."""
        judged = _c.good.is_not(None) | _c.rejected | (_c.audit == "disagreed")
        uses = self.where(_c.skill == skill, _c.number > since, judged, limit=_RECENT)
        right = len(list(itertools.takewhile(lambda use: use.good, uses)))
        return right + (head_start if right == len(uses) else 0)

    def marked_wrong(self, skill: str, since: int, limit: int) -> list[Use]:
        return self.where(_c.skill == skill, _c.good.is_(False), _c.number > since, limit=limit)

    def last_number(self) -> int:
        return self._connection.scalar(select(func.max(_c.number))) or 0

    def counts(self, skill: str) -> dict[str, int]:
        tests = {kind: _c.kind == kind for kind in ("answered", "declined", "failed")}
        tests |= {"right": _c.good.is_(True), "wrong": _c.good.is_(False), "disagreed": _c.audit == "disagreed"}
        query = select(*(func.count().filter(test) for test in tests.values())).where(_c.skill == skill)
        return dict(zip(tests, self._connection.execute(query).one(), strict=True))

    def note(self, skill: str, version: int, run_id: str, kind: str, text: str, audit: bool = False) -> None:
        """Record a use. It replaces any earlier one of the skill in that run, so a resumed run counts once."""
        self._connection.execute(delete(skill_uses).filter_by(run_id=run_id, skill=skill))
        row = {"skill": skill, "version": version, "run_id": run_id, "kind": kind, "text": text, "rejected": False}
        self._connection.execute(insert(skill_uses).values(**row, audit="due" if audit else None, time=time.time()))

    def audited(self, use: Use, finding: str | None) -> None:
        self._connection.execute(update(skill_uses).filter_by(number=use.number).values(audit=finding))

    def apply(self, event: LogEvent) -> None:
        """Update the uses of a run from its outcome, and delete those of forgotten runs."""
        for run_id in event.forgotten:
            self._connection.execute(delete(skill_uses).filter_by(run_id=run_id))
        if (episode := event.episode) is None:
            return
        outcome = event.outcome if event.outcome and event.outcome.confirmed else None
        for use in self._connection.execute(_ANSWERS, {"run": episode.run_id}).all():
            rejected, good = not episode.used.skill, outcome and outcome.good
            if rejected and outcome:
                # The outcome is of the team's answer, but may show that the skill had it right all along.
                right = outcome.answer or (episode.answer if outcome.good else None)
                good = None if right is None else same_answer(use.text, right)
            row = update(skill_uses).filter_by(number=use.number)
            self._connection.execute(row.values(rejected=rejected, good=good))
