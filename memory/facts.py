"""Facts in SQL: what users stated outright, and the corrections that they wrote on runs."""

import hashlib
import time
from collections.abc import Collection

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, delete, insert, select

from evomagentic.backends.index.passages import shelf_of, shelve, unshelve
from evomagentic.backends.storage.derivations import derive
from evomagentic.backends.storage.tables import facts
from evomagentic.core.episode import LogEvent
from evomagentic.memory.similarity import Signature
from evomagentic.memory.task_types import type_of


class KnownFact(BaseModel, frozen=True):
    id: str
    namespace: str
    subject: str | None
    text: str
    event: int
    time: float
    confirmed: bool = True
    """False for a note that came with an end user's rating."""
    expires: float | None = None
    run_id: str | None = None
    """For a correction, the run that it was written on. The type and the signature are that run's."""
    type: str | None = None
    signature: Signature | None = None

    @property
    def shared(self) -> bool:
        """What the operator states for no subject holds for all. A correction may quote its task, so it never does."""
        return self.subject is None and self.run_id is None

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()

    @property
    def shelf(self) -> str:
        return shelves(self.namespace, self.subject)[self.shared]


def shelves(namespace: str, subject: str | None) -> tuple[str, str]:
    """A subject's own, and the namespace's."""
    return shelf_of("facts", namespace, subject), shelf_of("shared facts", namespace)


class Facts:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def where(self, *conditions: ColumnElement[bool]) -> list[KnownFact]:
        """The latest first."""
        query = select(facts).filter_by(namespace=self._namespace).where(*conditions).order_by(facts.c.event.desc())
        return [KnownFact(**row) for row in self._connection.execute(query).mappings()]

    def known_to(self, subject: str | None) -> list[KnownFact]:
        return self.where((facts.c.subject == subject) | (facts.c.subject.is_(None) & facts.c.run_id.is_(None)))

    def holds(self, ids: Collection[str]) -> bool:
        """Whether none of these was withdrawn or forgotten."""
        return not ids or len(self.where(facts.c.id.in_(ids))) == len(ids)

    def apply(self, event: LogEvent) -> list[str]:
        """Give the ids of the facts that were forgotten."""
        stamp = {"namespace": event.namespace, "subject": event.subject, "event": event.number, "time": event.time}
        if event.fact:
            self._add(KnownFact(**event.fact.model_dump(), **stamp))
        if event.kind == "outcome" and (episode := event.episode) and (outcome := event.outcome):
            earlier = self.where(facts.c.run_id == episode.run_id)
            if event.previous and event.previous.note and event.previous.good != outcome.good:
                self._remove(earlier)
                earlier = []
            # An end user's word counts for that user alone, and without a subject nothing says who that is.
            heard = outcome.note and (outcome.confirmed or event.subject)
            if heard and (outcome.note, outcome.confirmed) not in [(fact.text, fact.confirmed) for fact in earlier[:1]]:
                name = f"f{hashlib.sha256(f'{episode.run_id}/{event.number}'.encode()).hexdigest()[:11]}"
                said = {"id": name, "text": outcome.note, "confirmed": outcome.confirmed, "run_id": episode.run_id}
                source = {"type": type_of(episode), "signature": Signature.of(episode.task, episode.typing.inputs)}
                self._add(KnownFact.model_validate(said | source | stamp))
                derive(self._connection, episode.run_id, name)
        gone = [
            fact for name in event.forgotten for fact in self.where((facts.c.id == name) | (facts.c.run_id == name))
        ]
        self._remove(gone)
        return [fact.id for fact in gone]

    def _add(self, fact: KnownFact) -> None:
        self._connection.execute(insert(facts).values(fact.model_dump(mode="json")))
        shelve(self._connection, fact.shelf, fact.id, fact.text, *([fact.signature.text] if fact.signature else []))

    def _remove(self, gone: list[KnownFact]) -> None:
        for fact in gone:
            self._connection.execute(delete(facts).filter_by(id=fact.id))
            unshelve(self._connection, fact.shelf, fact.id)
