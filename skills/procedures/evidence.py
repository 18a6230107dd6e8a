"""The runs that procedures are learned from and tested on: an index in SQL over the stored traces."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, func, insert, select, true, update

from evomagentic.backends.storage.tables import procedure_runs
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.episode import LogEvent
from evomagentic.core.trace import Trace
from evomagentic.skills.procedures.runs import ToolRun, is_learnable, run_of
from evomagentic.skills.procedures.wordings import anchors

FOLLOW_UP = "follow-up"
"""The family of runs that came after other turns. Their requests do not stand alone, so they give no wording."""

NOT_ROUTED = "untried"
"""In `routed`, of a run that the route for new wordings was not tried on. None is one that it may yet be."""

_IN_A_FAMILY, _IN_A_WORDING, _AT_A_TIME = 2000, 200, 500
_c = procedure_runs.c
_ANY = select(_c.run_id).filter_by(namespace=bindparam("namespace"))
_NEWS = select(_ANY.filter_by(reviewed=False).exists() | _ANY.filter_by(routed=None).exists())
_NEWLY_LABELLED = select(_c.request).filter_by(namespace=bindparam("namespace"), reviewed=False)
_NEWLY_LABELLED = _NEWLY_LABELLED.where(_c.good.is_not(None)).order_by(_c.event.desc()).limit(20)


class Evidence:
    """One namespace's runs, or with `only` one subject's. It keeps the runs that it has read."""

    def __init__(self, connection: Connection, namespace: str, only: str | None = None) -> None:
        self.connection, self.namespace = connection, namespace
        self._only = only
        self._runs: dict[tuple[str, bool | None], ToolRun | None] = {}
        self._worded: dict[str, Sequence[Row[Any]]] = {}

    @cached_property
    def _scope(self) -> ColumnElement[bool]:
        return (_c.namespace == self.namespace) & (_c.subject == self._only if self._only else true())

    def of(self, subject: str | None) -> "Evidence":
        """What bears on a procedure that this subject owns. One with no owner is shared, so all runs do."""
        if subject is None:
            return self
        narrower = Evidence(self.connection, self.namespace, subject)
        narrower._runs = self._runs
        return narrower

    def note(self, event: LogEvent) -> ToolRun | None:
        """Index a run as it now stands. Gives it, unless it is no evidence."""
        if (episode := event.episode) is None or event.trace is None:
            return None
        self.connection.execute(delete(procedure_runs).filter_by(run_id=episode.run_id, namespace=self.namespace))
        trace, outcome = Traces(self.connection, self.namespace).whole(event.trace), event.outcome
        confirmed = outcome is not None and outcome.confirmed
        doubtful = not confirmed and (episode.status != "done" or episode.disturbed or (outcome and not outcome.good))
        if doubtful or episode.attachments or episode.excuses(outcome) or not is_learnable(trace):
            return None
        run = run_of(trace, outcome.good if outcome and confirmed else None)
        served = bool(episode.used.skill) and bool(trace.calls)
        row = {
            "family": FOLLOW_UP if trace.history else run.family,
            "request": run.request.text,
            "good": run.good,
            "served": served,
            "routed": NOT_ROUTED if served else None,
            "reviewed": served and run.good is None and event.previous is None,
        }
        about = {"run_id": run.id, "namespace": self.namespace, "subject": trace.subject, "event": event.number}
        self.connection.execute(insert(procedure_runs), about | row)
        return run

    def rows(self, *conditions: ColumnElement[bool], limit: int | None = None) -> Sequence[Row[Any]]:
        """The latest that meet the conditions, oldest first."""
        query = select(procedure_runs).where(self._scope, *conditions).order_by(_c.event.desc()).limit(limit)
        return self.connection.execute(query).all()[::-1]

    def has_news(self) -> bool:
        """Whether any run is waiting to be studied. One that a skill served and nobody judged is not."""
        return bool(self.connection.scalar(_NEWS, {"namespace": self.namespace}))

    def newly_labelled(self) -> Sequence[str]:
        """The requests of the latest runs whose labels no review has seen."""
        return self.connection.scalars(_NEWLY_LABELLED, {"namespace": self.namespace}).all()

    def mark(self, run_ids: Sequence[str], **values: object) -> None:
        for start in range(0, len(run_ids), _AT_A_TIME):
            some = _c.run_id.in_(run_ids[start : start + _AT_A_TIME])
            self.connection.execute(update(procedure_runs).where(self._scope, some).values(values))

    def mark_all(self, *conditions: ColumnElement[bool], **values: object) -> None:
        self.connection.execute(update(procedure_runs).where(self._scope, *conditions).values(values))

    def forget(self, run_ids: Collection[str]) -> set[str]:
        """Gives the runs' families."""
        families: set[str] = set()
        for run_id in run_ids:
            gone = delete(procedure_runs).filter_by(run_id=run_id, namespace=self.namespace).returning(_c.family)
            families.update(self.connection.scalars(gone))
        return families

    def size_of(self, family: str) -> int:
        telling = _c.good.is_not(None) | ~_c.served
        return self.connection.scalar(select(func.count()).where(self._scope, _c.family == family, telling)) or 0

    def family(self, name: str) -> list[ToolRun]:
        return self.runs(self._telling(_c.family == name, _IN_A_FAMILY))

    def worded(self, templates: Sequence[str]) -> list[ToolRun]:
        """The runs that have the words of any of these wordings."""
        for template in templates:
            if template not in self._worded:
                words = sorted((word for word in anchors(template) if re.fullmatch("[a-z0-9]+", word)), key=len)[-6:]
                condition = _c.family != FOLLOW_UP
                for word in words:
                    condition &= func.lower(_c.request).contains(word)
                self._worded[template] = self._telling(condition, _IN_A_WORDING)
        return self.runs(list({row.run_id: row for template in templates for row in self._worded[template]}.values()))

    def _telling(self, condition: ColumnElement[bool], limit: int) -> list[Row[Any]]:
        """Labelled runs are not crowded out by the rest."""
        labelled = self.rows(condition, _c.good.is_not(None), limit=limit)
        return [*labelled, *self.rows(condition, _c.good.is_(None), ~_c.served, limit=limit)]

    def runs(self, rows: Sequence[Row[Any]]) -> list[ToolRun]:
        """Oldest first. One whose large results have been pruned is left out."""
        unread = {row.run_id: row.good for row in rows if (row.run_id, row.good) not in self._runs}
        for trace in self.traces(list(unread)):
            good = unread[trace.run_id]
            self._runs[trace.run_id, good] = run_of(trace, good) if is_learnable(trace) else None
        found = (self._runs.get((row.run_id, row.good)) for row in sorted(rows, key=lambda row: row.event))
        return [run for run in found if run]

    def traces(self, run_ids: Sequence[str]) -> list[Trace]:
        store = Traces(self.connection, self.namespace)
        return [store.whole(trace) for trace in store.many(run_ids)]
