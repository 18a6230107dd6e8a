"""The recorded runs that skills which call tools are drafted from and tested on: an index in SQL over the traces."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, bindparam, delete, func, insert, or_, select, true, update

from evomagentic.backends.storage.database import batches
from evomagentic.backends.storage.tables import skill_evidence
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.context import is_named
from evomagentic.core.episode import LogEvent
from evomagentic.core.trace import BY_SKILL, Trace
from evomagentic.skills.circumstances import prompts_of
from evomagentic.skills.induction.runs import LONGEST_REQUEST, ToolRun, digest, is_learnable, run_of
from evomagentic.skills.induction.sharing import MANY
from evomagentic.skills.trials import CONFIRMED_NEEDED, MATCHES_NEEDED, Trials
from evomagentic.skills.wording import anchors

SAMPLE = 200
"""The most labelled runs, and the most unlabelled ones, that one query returns. It keeps the cost flat."""

NO_CALLS = ""
"""The family of a run that called none of the user's tools, or that cannot be replayed."""

_SEARCHED = 5000
"""How many of the latest runs, and of the latest labelled ones, are searched for a wording."""
_EVER = -(2**31)
"""An event before all others. Runs that came with an export have negative ones."""
_c = skill_evidence.c
_INSERT = insert(skill_evidence)
_ONE = _c.run_id == bindparam("run"), _c.namespace == bindparam("space")
_TAKE_OUT = delete(skill_evidence).where(*_ONE).returning(_c.event, _c.blamed_by, _c.kept)


class Evidence:
    """One namespace's runs, or with `only` one subject's. Runs are cached once they have been read.

    A row's `good` is the run's own label, or False if `blamed_by` names a later turn that was marked as wrong. A
    `doubtful` run was rated as bad or did not finish: it can count against a skill, but never for one. A `kept` run has
    contradicted a skill, and stays a test however old it gets. `waiting` is set until `redrafting` has seen the row.
    """

    def __init__(
        self, connection: Connection, namespace: str, only: str | None = None, up_to: int | None = None
    ) -> None:
        self.connection, self.namespace = connection, namespace
        self._only, self._up_to = only, up_to
        self._runs: dict[tuple[str, bool | None], ToolRun | None] = {}

    @cached_property
    def _scope(self) -> ColumnElement[bool]:
        subject = _c.subject == self._only if self._only else true()
        return (_c.namespace == self.namespace) & subject & (true() if self._up_to is None else _c.event <= self._up_to)

    def of(self, subject: str | None, up_to: int | None = None) -> "Evidence":
        """A view of one subject's runs, or with None of everyone's. `up_to` leaves out runs after that event."""
        narrower = Evidence(self.connection, self.namespace, subject, self._up_to if up_to is None else up_to)
        narrower._runs = self._runs
        return narrower

    def note(self, event: LogEvent) -> list[str]:
        """Index a run with its latest label. Return its id, and those of earlier turns whose label has changed."""
        episode, outcome = event.episode, event.outcome
        if episode is None or event.trace is None or episode.attachments:
            return []
        trace = Traces(self.connection, self.namespace).whole(event.trace)
        label = outcome.good if outcome and outcome.confirmed else None
        writes = [call for call in trace.calls if not call.read_only]
        served = bool(episode.used.skill) and all(call.agent == BY_SKILL for call in writes)
        # What the agent left undone because something broke down says nothing of what is right.
        write_failed = bool(writes and writes[-1].status == "error")
        broke_down = episode.status != "done" or episode.excuses(outcome) or write_failed
        of_a_skill = any(call.agent == BY_SKILL and call.status != "error" for call in writes)
        old = self.connection.execute(_TAKE_OUT, {"run": trace.run_id, "space": self.namespace}).first()
        if broke_down and not (label or of_a_skill):
            return []
        run = self._runs[trace.run_id, label] = _run_of(trace, label, served)
        blamed_by = old.blamed_by if old and label is None else None
        row = {
            "event": old.event if old else event.number,
            "family": run.family if run and run.calls else NO_CALLS,
            "request": trace.request[:LONGEST_REQUEST],
            "turn": _turns(trace)[-1],
            "good": False if blamed_by else run.good if run else label,
            "blamed_by": blamed_by,
            "served": served,
            "doubtful": not label and bool(broke_down or episode.disturbed or (outcome and not outcome.good)),
            "kept": bool(old and old.kept),
            "waiting": None if served and label is None else event.number,
        }
        owner = {"run_id": trace.run_id, "namespace": self.namespace, "subject": trace.subject}
        self.connection.execute(_INSERT, owner | row)
        may_blame = trace.history and (old or label is False)
        return [trace.run_id, *(self._blame(trace, label is False, event.number) if may_blame else ())]

    def _blame(self, trace: Trace, wrong: bool, event: int) -> list[str]:
        """Apply or withdraw a bad label for a conversation's earlier turns, since it may be about any of them.

        A turn that has its own label keeps it. Returns the ids of the runs that changed.
        """
        freed = [row.run_id for row in self.rows(_c.blamed_by == trace.run_id)]
        self.mark(freed, good=None, blamed_by=None, waiting=event)
        # Without a named subject, each turn gets a new anonymous one, so all subjects are searched.
        whose = [[_c.subject == trace.subject], *([] if is_named(trace.subject) else [[]])]
        found = (
            [row for same in whose for row in self.rows(_c.turn == turn, *same, limit=1)] for turn in _turns(trace)[:-1]
        )
        blamed = [rows[0].run_id for rows in found if rows and rows[0].good is None] if wrong else []
        self.mark(blamed, good=False, blamed_by=trace.run_id, waiting=event)
        return [*freed, *blamed]

    def rows(self, *conditions: ColumnElement[bool], limit: int | None = None) -> Sequence[Row[Any]]:
        """The latest rows that meet the conditions, oldest first."""
        query = select(skill_evidence).where(self._scope, *conditions).order_by(_c.event.desc()).limit(limit)
        return self.connection.execute(query).all()[::-1]

    def named(self, run_ids: Sequence[str]) -> list[Row[Any]]:
        return [row for batch in batches(run_ids) for row in self.rows(_c.run_id.in_(batch))]

    def waiting(self, limit: int) -> Sequence[Row[Any]]:
        query = select(skill_evidence).where(_c.namespace == self.namespace, _c.waiting.is_not(None))
        return self.connection.execute(query.order_by(_c.waiting).limit(limit)).all()

    def halfway(self, least: int) -> dict[str, int]:
        """For each family with at least `least` runs waiting, the event number of the middle one."""
        waiting = self._scope, _c.waiting.is_not(None), _c.family != NO_CALLS, ~_c.served
        sizes = select(_c.family, func.count()).where(*waiting).group_by(_c.family).having(func.count() >= least)
        events = select(_c.event).where(*waiting).order_by(_c.event).limit(1)
        return {
            family: self.connection.scalar(events.filter_by(family=family).offset(size // 2 - 1)) or 0
            for family, size in self.connection.execute(sizes).all()
        }

    def mark(self, run_ids: Sequence[str], **values: object) -> None:
        for batch in batches(run_ids):
            self.connection.execute(update(skill_evidence).where(_c.run_id.in_(batch)).values(values))

    def mark_seen(self, rows: Sequence[Row[Any]]) -> None:
        """Clear `waiting` in these rows, except any that has changed since it was read."""
        unchanged = update(skill_evidence).where(_c.run_id == bindparam("run"), _c.waiting == bindparam("since"))
        self.connection.execute(unchanged.values(waiting=None), [{"run": r.run_id, "since": r.waiting} for r in rows])

    def keep(self, run_ids: Sequence[str]) -> None:
        """Make the runs permanent tests."""
        self.mark(run_ids, kept=True)
        self.spare(run_ids)

    def spare(self, run_ids: Sequence[str]) -> None:
        """Keep the runs' large tool results from being pruned, so that they can still be replayed."""
        Traces(self.connection, self.namespace).keep(run_ids)

    def forget(self, run_ids: Sequence[str]) -> None:
        for batch in batches(run_ids):
            self.connection.execute(delete(skill_evidence).where(_c.namespace == self.namespace, _c.run_id.in_(batch)))

    def overrule(self, run_id: str) -> None:
        """Drop a run that a person has overruled. It counts again only if it is given a new label."""
        self.forget([run_id])
        Trials(self.connection).remove([run_id])

    def size_of(self, family: str) -> int:
        """Count the agent's own runs of a family, up to `SAMPLE`."""
        some = select(_c.run_id).where(self._scope, _c.family == family, ~_c.served).limit(SAMPLE)
        return self.connection.scalar(select(func.count()).select_from(some.subquery())) or 0

    def family(self, name: str) -> list[ToolRun]:
        """The latest runs of a family that a skill may be drafted from."""
        rows = [row for row in self._sample(_c.family == name) if not row.doubtful]
        return self.runs(self.current(rows))

    def worded(self, templates: Sequence[str]) -> list[ToolRun]:
        """The runs of any family that may be in these wordings."""
        return self.runs(self.tests(templates))

    def tests(self, templates: Sequence[str], also: Sequence[str] = ()) -> list[Row[Any]]:
        """The rows of the runs that may be in these wordings, and of the runs in `also`."""
        rows = self.named(also)
        for words in {tuple(sorted(anchors(one), key=lambda word: (len(word), word))[-6:]) for one in templates}:
            holds = and_(true(), *map(_has_word, words))
            rows += [*self._sample(holds, *self._oldest_searched), *self.rows(holds, _c.kept, limit=SAMPLE)]
        return self.current(rows)

    @cached_property
    def _oldest_searched(self) -> list[int]:
        """The events at which the search for a wording stops: for labelled runs, and for the rest."""
        query = select(_c.event).where(self._scope).order_by(_c.event.desc()).offset(_SEARCHED).limit(1)
        return [self.connection.scalar(one) or _EVER for one in (query.where(_c.good.is_not(None)), query)]

    def _sample(self, which: ColumnElement[bool], labelled_since: int = _EVER, since: int = _EVER) -> list[Row[Any]]:
        """The latest labelled rows, and apart from them the latest unlabelled ones that no skill served."""
        labelled = self.rows(which, _c.event >= labelled_since, _c.good.is_not(None), limit=SAMPLE)
        return [*labelled, *self.rows(which, _c.event >= since, _c.good.is_(None), ~_c.served, limit=SAMPLE)]

    def current(self, rows: Iterable[Row[Any]]) -> list[Row[Any]]:
        """Leave out the runs that wrote under instructions which have since been replaced.

        Those runs followed another policy. Refusals, failures and kept runs are never left out.
        """
        pairs = self.paired(rows)
        prompts = list(map(id, prompts_of([run.trace for _, run in pairs])))
        first = {prompt: place for place, prompt in reversed(list(enumerate(prompts)))}
        start = reach = len(pairs)
        for start in reversed(range(len(pairs))):
            reach = min(reach, first[prompts[start]])
            if reach == start and _are_enough([row for row, _ in pairs[start:]]):
                break
        outdated = {row.run_id for row, run in pairs[:start] if run.writes and run.teaches and not row.kept}
        return [row for row, _ in pairs if row.run_id not in outdated]

    def runs(self, rows: Iterable[Row[Any]]) -> list[ToolRun]:
        return [run for _, run in self.paired(rows)]

    def paired(self, rows: Iterable[Row[Any]]) -> list[tuple[Row[Any], ToolRun]]:
        """Each row once with its run, oldest first, except runs that cannot be replayed or have been pruned."""
        distinct = sorted({row.run_id: row for row in rows}.values(), key=lambda row: row.event)
        unread = {row.run_id: row for row in distinct if (row.run_id, row.good) not in self._runs}
        store = Traces(self.connection, self.namespace)
        for trace in map(store.whole, store.many(list(unread)) if unread else ()):
            row = unread[trace.run_id]
            self._runs[row.run_id, row.good] = _run_of(trace, row.good, row.served)
        return [(row, run) for row in distinct if (run := self._runs.get((row.run_id, row.good)))]


def _run_of(trace: Trace, good: bool | None, served: bool) -> ToolRun | None:
    """Read a trace as a run. `served` comes from the log, since a trace does not always show that a skill acted."""
    run = run_of(trace, good) if is_learnable(trace) else None
    return replace(run, served=True) if run and served else run


def _has_word(word: str) -> ColumnElement[bool]:
    """The SQL condition that a request has a word. SQLite's `lower` changes only ASCII letters."""
    spellings = {word} if word[0].isascii() else {word, word.capitalize()}
    return or_(*(func.lower(_c.request).contains(one, autoescape=True) for one in sorted(spellings)))


def _are_enough(rows: Collection[Row[Any]]) -> bool:
    """Whether a skill could be learned from these runs alone, and they are not one or two customers'."""
    subjects = {row.subject for row in rows}
    many = None in subjects or len(subjects) >= MANY
    return many and (len(rows) >= MATCHES_NEEDED or sum(bool(row.good) for row in rows) >= CONFIRMED_NEEDED)


def _turns(trace: Trace) -> list[str]:
    """A key for each turn of a conversation, by which a later turn finds the runs of the earlier ones."""
    keys = [""]
    for text in (*(message.text for message in trace.history if message.role == "user"), trace.request):
        keys.append(digest([keys[-1], text.strip()]))
    return keys[1:]
