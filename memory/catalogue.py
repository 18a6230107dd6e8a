"""A namespace's memories as the operator sees them."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, select

from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.tables import experiences, facts, graph_nodes
from evomagentic.backends.storage.type_ids import current
from evomagentic.core.errors import InputError
from evomagentic.core.words import word_overlap
from evomagentic.memory.advice import described
from evomagentic.memory.experiences import Experience, Experiences, TypeRecord
from evomagentic.memory.facts import Facts, KnownFact
from evomagentic.memory.knowledge.items import WRITTEN, Node
from evomagentic.memory.knowledge.snapshot import histories, text_of
from evomagentic.memory.knowledge.store import nodes
from evomagentic.memory.learner import Memory
from evomagentic.memory.recall import Query, Recall
from evomagentic.memory.rules import outcomes_under, standing_rules

Remembered = KnownFact | Experience | Node
_NAMES_A_RULE = 0.15


class MemoryEntry(BaseModel, frozen=True):
    """A memory of any kind, as the `memory` commands show it."""

    id: str
    kind: Literal["experience", "correction", "fact", "rule", "lesson"]
    status: Literal["active", "retired", "superseded", "expired", "withdrawn"]
    text: str
    subject: str | None
    type: str | None
    confirmed: bool
    updated: datetime
    runs: list[str]
    """The ids of the runs that it came from."""
    count: int = 1
    good: bool | None = None
    helped: int = 0
    hurt: int = 0
    expires: datetime | None = None
    superseded_by: str | None = None


class Catalogue:
    """Lists and searches memories. With no subject, it lists every subject's but searches only the operator's."""

    def __init__(self, connection: Connection, index: Index, namespace: str, subject: str | None) -> None:
        self._store = LearnerStore(connection, Memory.name, namespace, subject)
        self._index = index
        self._experiences = Experiences(connection, namespace)
        self._facts = Facts(connection, namespace)
        self._records: dict[tuple[str | None, str], TypeRecord] = {}
        self._known: dict[str | None, list[KnownFact]] = {}

    def latest(self, limit: int) -> list[MemoryEntry]:
        subject = self._store.subject
        stated = self._facts.known_to(subject) if subject else self._facts.where()
        learned = self._experiences.where(*([experiences.c.subject == subject] if subject else []), limit=limit)
        found: list[KnownFact | Experience | Node] = [*stated, *learned, *self._lessons(limit=limit)]
        return [self._entry(memory) for memory in sorted(found, key=lambda memory: -memory.time)[:limit]]

    def find(self, prefix: str) -> MemoryEntry | None:
        found: list[Remembered] = [
            *self._lessons(nodes.id.startswith(prefix, autoescape=True), limit=2),
            *self._facts.where(facts.c.id.startswith(prefix, autoescape=True)),
            *self._experiences.where(experiences.c.id.startswith(prefix, autoescape=True), limit=2),
        ]
        entries = [self._entry(memory) for memory in found[:2] if prefix]
        if len(entries) > 1:
            raise InputError(f"Several memories start with {prefix}. Give more of the id.")
        return next((entry for entry in entries if self._store.subject in (None, entry.subject)), None)

    def search(self, text: str, limit: int) -> list[MemoryEntry]:
        recall = Recall(self._index, self._store, Query(text, loose=True, any_layout=True))
        rules = standing_rules(self._store.connection, self._store.namespace, self._store.subject)
        named = [rule for rule in rules if word_overlap(text, rule.text) >= _NAMES_A_RULE]
        found: list[Remembered] = [*named, *recall.facts(), *recall.experiences()]
        return [self._entry(memory) for memory in found[:limit]]

    def from_run(self, run_id: str) -> list[str]:
        """The ids of the memories that a run has a part in."""
        experience = self._experiences.of_run(run_id)
        return [fact.id for fact in self._facts.where(facts.c.run_id == run_id)] + (
            [experience.id] if experience else []
        )

    def _lessons(self, *conditions: ColumnElement[bool], limit: int) -> list[Node]:
        store = self._store
        query = select(graph_nodes).filter_by(namespace=store.namespace).where(nodes.kind.in_(WRITTEN), *conditions)
        query = query.filter_by(subject=store.subject) if store.subject else query
        return [
            Node(**row) for row in store.connection.execute(query.order_by(nodes.time.desc()).limit(limit)).mappings()
        ]

    def _lesson(self, node: Node) -> MemoryEntry:
        store = self._store
        history = histories(store.connection, [node.id])[node.id]
        return MemoryEntry(
            **history.model_dump(include={"status", "runs", "helped", "hurt"}),
            id=node.id,
            kind="lesson",
            text=text_of(node),
            subject=node.subject or None,
            type=current(store.connection, store.namespace, node.type),
            confirmed=True,
            updated=datetime.fromtimestamp(int(node.time), UTC),
        )

    def _entry(self, memory: Remembered) -> MemoryEntry:
        if isinstance(memory, Node):
            return self._lesson(memory)
        about = {
            "id": memory.id,
            "subject": memory.subject,
            "type": memory.type and current(self._store.connection, memory.namespace, memory.type),
            "confirmed": bool(memory.confirmed),
            "updated": datetime.fromtimestamp(int(memory.time), UTC),
        }
        return MemoryEntry.model_validate(
            about | (self._fact(memory) if isinstance(memory, KnownFact) else self._experience(memory))
        )

    def _experience(self, experience: Experience) -> dict[str, object]:
        if (key := (experience.subject, experience.type)) not in self._records:
            self._records[key] = self._experiences.record(*key)
        return {
            "kind": "experience",
            "status": "retired" if self._records[key].retires(experience) else "active",
            "text": described(experience),
            "runs": self._experiences.run_ids(experience.id),
            "count": experience.runs,
            "good": experience.account.good,
            "helped": experience.helped,
            "hurt": experience.hurt,
        }

    def _fact(self, fact: KnownFact) -> dict[str, object]:
        if fact.subject not in self._known:
            self._known[fact.subject] = self._facts.known_to(fact.subject)
        newer = fact.successor(self._known[fact.subject])
        outcomes = outcomes_under(self._store.connection, fact) if fact.always else []
        return {
            "kind": "correction" if fact.run_id else "rule" if fact.always else "fact",
            "status": "superseded" if newer else "expired" if fact.expired else "active",
            "text": fact.text,
            "runs": [fact.run_id] if fact.run_id else [],
            "expires": fact.expires and datetime.fromtimestamp(fact.expires, UTC),
            "superseded_by": newer and newer.id,
            "helped": outcomes.count(True),
            "hurt": outcomes.count(False),
        }
