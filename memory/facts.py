"""Facts in SQL: what the operator stated outright, and the notes that were written on runs."""

import hashlib
import time
from collections.abc import Collection, Sequence

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, delete, insert, select

from evomagentic.backends.index.passages import shelf_of, shelve, unshelve
from evomagentic.backends.storage.derivations import derive
from evomagentic.backends.storage.tables import facts
from evomagentic.core.clipping import one_line
from evomagentic.core.context import is_named
from evomagentic.core.episode import Episode, Fact, LogEvent, Outcome
from evomagentic.core.similarity import Signature
from evomagentic.memory.task_types import type_of

_c = facts.c
_SHARED = _c.subject.is_(None) & _c.run_id.is_(None)
_LONGEST_TASK, _MOST_FILES = 160, 3


class NoteOrigin(BaseModel, frozen=True):
    """The run that a note was written on. It limits where the note applies, and is shown with it."""

    layout: str
    """The digest of the run's files. See `TaskTypeMatch.layout`."""
    task: str = ""
    files: tuple[str, ...] = ()

    @classmethod
    def of(cls, episode: Episode) -> "NoteOrigin":
        files = [line.partition(": ")[0] for line in episode.typing.inputs if ": " in line][:_MOST_FILES]
        return cls(layout=episode.typing.layout, task=one_line(episode.task, _LONGEST_TASK), files=tuple(files))


class KnownFact(BaseModel, frozen=True):
    """A fact, a rule or a note."""

    id: str
    namespace: str
    subject: str | None
    text: str
    event: int
    time: float
    confirmed: bool = True
    """False for a note that came with an end user's rating."""
    expires: float | None = None
    always: bool = False
    """Whether it is a rule, which every prompt gets."""
    replaces: tuple[str, ...] | None = None
    run_id: str | None = None
    """For a note, the run that it was written on. The type, the signature and the origin are that run's."""
    type: str | None = None
    signature: Signature | None = None
    origin: NoteOrigin | None = None
    """Where a note applies. None for a fact, or for a note that was stored before format 5."""

    @property
    def shared(self) -> bool:
        """Whether it applies to every subject: the operator stated it, and named no subject."""
        return self.subject is None and self.run_id is None

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()

    @property
    def shelf(self) -> str:
        """Its shelf in the search index. Notes on threads and anonymous runs share one, and a search filters by id."""
        together = self.run_id is not None and self.confirmed and not is_named(self.subject)
        return shelves(self.namespace, None if together else self.subject)[self.shared]

    def successor(self, known: Sequence["KnownFact"]) -> "KnownFact | None":
        """The fact that now replaces this one, following any chain of replacements. `known` is newest first."""
        newer = next((fact for fact in known if self.id in (fact.replaces or ()) and not fact.expired), None)
        return newer and (newer.successor([fact for fact in known if fact.event > newer.event]) or newer)


def shelves(namespace: str, subject: str | None) -> tuple[str, str]:
    """The search index's shelves for a subject's own facts, and for the namespace's shared ones."""
    return shelf_of("facts", namespace, subject), shelf_of("shared facts", namespace)


class Facts:
    """One namespace's facts, rules and notes."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def where(self, *conditions: ColumnElement[bool]) -> list[KnownFact]:
        """The facts that meet the conditions, newest first."""
        query = select(facts).where(_c.namespace == self._namespace, *conditions).order_by(_c.event.desc())
        return [KnownFact(**row) for row in self._connection.execute(query).mappings()]

    def known_to(self, subject: str | None) -> list[KnownFact]:
        """All that a subject's runs may be shown: its own, and what the operator stated for everyone."""
        return self.where((_c.subject == subject) | _SHARED)

    def holds(self, ids: Collection[str]) -> bool:
        """Whether none of these was withdrawn or forgotten."""
        return not ids or len(self.where(_c.id.in_(ids))) == len(ids)

    def apply(self, event: LogEvent) -> list[str]:
        """Apply an event of the log, and return the ids of any facts that it erased."""
        if event.fact:
            self._add_stated(event, event.fact)
        if event.kind == "outcome" and event.episode and event.outcome:
            self._add_note(event, event.episode, event.outcome)
        gone = [fact for name in event.forgotten for fact in self.where((_c.id == name) | (_c.run_id == name))]
        self._remove(gone)
        return [fact.id for fact in gone]

    def _add_stated(self, event: LogEvent, fact: Fact) -> None:
        stamp = {"namespace": event.namespace, "subject": event.subject, "event": event.number}
        self._add(KnownFact.model_validate(fact.model_dump() | stamp | {"time": fact.stated or event.time}))

    def _add_note(self, event: LogEvent, episode: Episode, outcome: Outcome) -> None:
        earlier = self.where(_c.run_id == episode.run_id)
        if event.previous and event.previous.note and event.previous.good != outcome.good:
            self._remove(earlier)
            earlier = []
        # An end user's word counts for that user alone, and without a subject nothing says who that is.
        if not (outcome.note and (outcome.confirmed or event.subject)):
            return
        if earlier and (earlier[0].text, earlier[0].confirmed) == (outcome.note, outcome.confirmed):
            return
        note = KnownFact(
            id=f"f{hashlib.sha256(f'{episode.run_id}/{event.number}'.encode()).hexdigest()[:11]}",
            namespace=event.namespace,
            subject=event.subject,
            text=outcome.note,
            event=event.number,
            time=event.time,
            confirmed=outcome.confirmed,
            run_id=episode.run_id,
            type=type_of(episode),
            signature=Signature.of(episode.task, episode.typing.inputs),
            origin=NoteOrigin.of(episode),
        )
        self._add(note)
        derive(self._connection, episode.run_id, note.id)

    def _add(self, fact: KnownFact) -> None:
        self._connection.execute(insert(facts).values(fact.model_dump(mode="json")))
        if not fact.always:
            texts = [fact.text, fact.signature.text] if fact.signature else [fact.text]
            shelve(self._connection, fact.shelf, fact.id, *texts)

    def _remove(self, gone: list[KnownFact]) -> None:
        for fact in gone:
            self._connection.execute(delete(facts).filter_by(id=fact.id))
            unshelve(self._connection, fact.shelf, fact.id)
