"""The numbered log of episodes, outcomes and facts. Every learner's state is derived from it."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, RowMapping, bindparam, delete, exists, insert, select, update
from sqlalchemy.exc import IntegrityError

from evomagentic.backends.storage.database import durably, repeatable
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.tables import cursors, events, learner_values
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.episode import Episode, Fact, LogEvent, Outcome
from evomagentic.core.learner import Learner
from evomagentic.core.redaction import redacted
from evomagentic.core.trace import Trace

_EVENTS_A_TRANSACTION, _LONGEST_TRANSACTION = 50, 0.03
_UP_TO_DATE = select(cursors.c.learner).where(
    cursors.c.namespace == bindparam("namespace"),
    ~exists().where(events.c.namespace == cursors.c.namespace, events.c.number > cursors.c.number),
)
_AFTER = select(events).where(events.c.namespace == bindparam("namespace"), events.c.number > bindparam("number"))
_AFTER = _AFTER.order_by(events.c.number).limit(bindparam("most"))
_APPEND = insert(events)
_ABOUT = select(events).where(events.c.about == bindparam("about")).order_by(events.c.number)
_THEIRS = (cursors.c.namespace == bindparam("space")) & cursors.c.learner.in_(bindparam("learners", expanding=True))
_REACHED = select(cursors.c.learner, cursors.c.number).where(_THEIRS)
_HOLD = update(cursors).where(_THEIRS).values(number=cursors.c.number).returning(cursors.c.learner, cursors.c.number)
_MOVE = update(cursors).where(_THEIRS, cursors.c.number < bindparam("last")).values(number=bindparam("last"))


class Note(NamedTuple):
    id: str
    run_id: str
    text: str


class Log:
    """One namespace's events. Secrets are redacted on the way in, and an event is committed when its method returns."""

    def __init__(self, engine: Engine, namespace: str) -> None:
        self._engine = engine
        self.namespace = namespace

    @repeatable
    def add_episode(
        self, subject: str | None, episode: Episode, outcome: Outcome | None, trace: Trace | None = None
    ) -> None:
        """Log a finished run. Logging the same ending again, as after a crash, adds nothing."""
        with suppress(IntegrityError), self._engine.begin() as connection:
            self.append_episode(connection, subject, episode, outcome, trace)

    def append_episode(
        self,
        connection: Connection,
        subject: str | None,
        episode: Episode,
        outcome: Outcome | None,
        trace: Trace | None = None,
    ) -> set[str]:
        """Like `add_episode`, but within the caller's transaction. A duplicate raises IntegrityError.

        Returns the secrets of the conversation, so that the caller can take them out of what it stores too.
        """
        found = Traces(connection, self.namespace).put(trace) if trace else set()
        key = f"{episode.run_id}/{len(episode.transcript.turns)}/{episode.usage.calls}/{episode.status}"
        body: dict[str, Any] = {"episode": redacted(episode, found).model_dump(mode="json")}
        body |= {"outcome": outcome and redacted(outcome, found).model_dump()}
        self._append(connection, "episode", subject, episode.run_id, body, key)
        return found

    def add_outcome(self, subject: str | None, run_id: str, outcome: Outcome) -> None:
        self._add("outcome", subject, run_id, {"outcome": redacted(outcome).model_dump()}, secrets.token_hex(16))

    def withdraw(self, subject: str | None, run_ids: Sequence[str]) -> None:
        """Remove the runs' outcomes, so that all that was learned from them is undone."""
        with self._engine.begin() as connection:
            for run_id in run_ids:
                self._append(connection, "outcome", subject, run_id, {"outcome": None})

    def add_fact(self, subject: str | None, fact: Fact) -> None:
        self._add("fact", subject, fact.id, {"fact": redacted(fact).model_dump()}, secrets.token_hex(16))

    @repeatable
    def _add(self, kind: str, subject: str | None, about: str, body: Any, key: str) -> None:
        """Append an event that came from a person, in a transaction that survives a power cut."""
        with suppress(IntegrityError), durably(self._engine) as connection:
            self._append(connection, kind, subject, about, body, key)

    def _append(
        self, connection: Connection, kind: str, subject: str | None, about: str | None, body: Any, key: str = ""
    ) -> None:
        row = {"namespace": self.namespace, "subject": subject, "about": about, "kind": kind, "body": body}
        connection.execute(_APPEND, {"key": key or secrets.token_hex(16), "time": time.time(), **row})

    @repeatable
    def standing(self, run_id: str) -> LogEvent | None:
        """Return a run's episode with its current outcome, or None if the run has not finished."""
        with self._engine.connect() as connection:
            return next(reversed(list(_replayed(self._about(connection, run_id)))), None)

    def of_subject(self, subject: str) -> list[str]:
        """The ids of a subject's runs and facts."""
        query = select(events.c.about).filter_by(namespace=self.namespace, subject=subject).distinct()
        with self._engine.connect() as connection:
            return [about for about in connection.scalars(query) if about]

    def _about(self, connection: Connection, about: str) -> Sequence[RowMapping]:
        rows = connection.execute(_ABOUT, {"about": about}).mappings()
        return [row for row in rows if row["namespace"] == self.namespace]

    def erase(self, ids: Sequence[str], corrections: Sequence[Note] = (), subject: str | None = None) -> None:
        """Delete the events of runs and facts, and the text of the feedback notes in `corrections`.

        Pass `subject` when erasing a whole subject. A digest of its name is kept, so that no import brings its runs
        back.

        A learner's own values do not say which events they came from, so all are deleted and it reads the log again.
        """
        with durably(self._engine) as connection:
            gone = {"forgotten": [*ids, *(note.id for note in corrections)]}
            self._append(connection, "forget", None, subject and self._digest(subject), gone)
            for about in ids:
                connection.execute(delete(events).filter_by(namespace=self.namespace, about=about))
            Traces(connection, self.namespace).erase(ids)
            for note in corrections:
                for row in self._about(connection, note.run_id):
                    if row["kind"] == "outcome" and (row["body"]["outcome"] or {}).get("note") == note.text:
                        body = {**row["body"], "outcome": {**row["body"]["outcome"], "note": ""}, "noted": True}
                        connection.execute(update(events).filter_by(number=row["number"]).values(body=body))
            keepers = select(learner_values.c.learner).filter_by(namespace=self.namespace)
            connection.execute(
                delete(cursors).filter_by(namespace=self.namespace).where(cursors.c.learner.in_(keepers))
            )
            connection.execute(delete(learner_values).filter_by(namespace=self.namespace))

    def forgotten(self) -> set[str]:
        """The ids of all that has been erased."""
        query = select(events.c.body).filter_by(namespace=self.namespace, kind="forget")
        with self._engine.connect() as connection:
            return {name for body in connection.scalars(query) for name in body["forgotten"]}

    def forgotten_at(self, subjects: Iterable[str]) -> dict[str, float]:
        """Return when each of these subjects was last erased whole. Those that never were are left out."""
        query = select(events.c.about, events.c.time).filter_by(namespace=self.namespace, kind="forget")
        with self._engine.connect() as connection:
            times = {row.about: row.time for row in connection.execute(query.order_by(events.c.number))}
        return {subject: times[key] for subject in subjects if (key := self._digest(subject)) in times}

    def _digest(self, subject: str) -> str:
        return "subject/" + hashlib.sha256(f"{self.namespace}/{subject}".encode()).hexdigest()[:24]

    def up_to_date(self) -> set[str]:
        """The learners that have had every event."""
        with self._engine.connect() as connection:
            return set(connection.scalars(_UP_TO_DATE, {"namespace": self.namespace}))

    def has_backlog(self, learners: Sequence[str], most: int) -> bool:
        """Whether any of the learners is over `most` events behind, or has a `forget` event still to process."""
        with self._engine.connect() as connection:
            reached = [
                row.number for row in connection.execute(_REACHED, {"space": self.namespace, "learners": learners})
            ]
            kinds = _AFTER.with_only_columns(events.c.kind)
            start = {"namespace": self.namespace, "number": min(reached) if len(reached) == len(learners) else 0}
            unheard = connection.scalars(kinds, {**start, "most": most + 1}).all()
        return len(unheard) > most or "forget" in unheard

    def teach(self, *learners: Learner, batch: int = 1) -> None:
        """Give learners the events that they have not had, each exactly once however many processes try.

        The learners and up to `batch` events share one transaction. An error in one learner rolls back all, so group
        only learners whose state is all in the database. Transactions are kept short, since they block the recording of
        runs.
        """
        theirs = {"space": self.namespace, "learners": [learner.name for learner in learners]}
        while True:
            with self._engine.connect() as connection:
                reached = {row.learner: row.number for row in connection.execute(_REACHED, theirs)}
                if not self._after(connection, min(reached.get(learner.name, 0) for learner in learners), 1):
                    return
            for learner in (learner for learner in learners if learner.name not in reached):
                with suppress(IntegrityError), self._engine.begin() as connection:
                    connection.execute(insert(cursors).values(number=0, learner=learner.name, namespace=self.namespace))
            with self._engine.begin() as connection:
                # Writing the cursors first keeps every other process out until this one commits.
                reached = {row.learner: row.number for row in connection.execute(_HOLD, theirs)}
                if len(reached) < len(learners):
                    continue
                last, deadline = min(reached.values()), time.monotonic() + _LONGEST_TRANSACTION
                traces = Traces(connection, self.namespace)
                for row in self._after(connection, last, min(batch, _EVENTS_A_TRANSACTION)):
                    last = row["number"]
                    self._deliver(connection, traces, row, [one for one in learners if reached[one.name] < last])
                    if time.monotonic() > deadline:
                        break
                connection.execute(_MOVE, {**theirs, "last": last})
            if time.monotonic() > deadline:
                time.sleep(_LONGEST_TRANSACTION / 10)  # SQLite's other writers poll, and need a gap to get in.

    def _after(self, connection: Connection, number: int, most: int) -> Sequence[RowMapping]:
        given = {"namespace": self.namespace, "number": number, "most": most}
        return connection.execute(_AFTER, given).mappings().all()

    def _deliver(self, connection: Connection, traces: Traces, row: RowMapping, learners: Sequence[Learner]) -> None:
        of_a_run = row["kind"] not in ("fact", "forget")
        history = self._about(connection, row["about"]) if of_a_run else ()
        trace = traces.get(row["about"]) if of_a_run else None
        for learner in learners:
            heard = _replayed(history, learner.name) if of_a_run else [_event_of(row, **row["body"])]
            if event := next((event for event in heard if event.number == row["number"]), None):
                store = LearnerStore(connection, learner.name, self.namespace, event.subject)
                learner.learn(event.model_copy(update={"trace": trace}), store)


def _replayed(rows: Sequence[RowMapping], learner: str | None = None) -> Iterator[LogEvent]:
    """Fold a run's rows into events, yielding each one that changes its episode or outcome.

    A `learner` gets the events of runs that it was turned on for, and of any run once the operator writes a note on it.
    """
    episode, outcome, previous, hears = None, None, None, learner is None
    for row in (row for row in rows if row["kind"] != "fact"):
        given = row["body"].get("outcome") and Outcome(**row["body"]["outcome"])
        if row["kind"] == "episode":
            episode, outcome = Episode(**row["body"]["episode"]), given
            hears = hears or learner in episode.learners
        elif given and episode and (standing := given.over(outcome)) and standing != outcome:
            outcome = standing
            hears = hears or (given.confirmed and bool(given.note or row["body"].get("noted")))
        elif outcome and not given:
            outcome = None
        else:
            continue
        if hears:
            yield _event_of(row, episode=episode, outcome=outcome, previous=previous)
            previous = outcome


def _event_of(row: RowMapping, **content: Any) -> LogEvent:
    return LogEvent(**{name: row[name] for name in ("number", "kind", "namespace", "subject", "time")}, **content)
