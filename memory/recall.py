"""Find what bears on a task, through the relevance gate, and rank it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from evomagentic.backends.index.passages import Hit
from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.episode import TaskTypeMatch
from evomagentic.core.learner import Store
from evomagentic.core.similarity import SAME_KIND, Signature, similarity, without_numbers
from evomagentic.core.words import overlaps, words
from evomagentic.memory import experiences
from evomagentic.memory.experiences import Experience, Experiences, TypeRecord
from evomagentic.memory.facts import Facts, KnownFact

_CANDIDATES = 32
_OF_ITS_TYPE = 0.1
"""The bonus in similarity for the same task type, so that a new wording of the type still passes the threshold."""
_CONFIRMED, _TRACK_RECORD = 0.3, 0.6
_ON_TOPIC, _NAMES_THE_THING, _SHARED_WORDS = 0.3, 0.6, 0.7
"""Thresholds on a fact's embedding similarity plus `_SHARED_WORDS` times its word overlap with the task.

A fact has to reach `_ON_TOPIC`, and a note on another kind of task `_NAMES_THE_THING`.
"""
_RANKED_BY_WORDS = 2
"""The weight of word overlap in ranking facts. It outweighs the embedding, which may not know the language."""
MOST_FACTS = 10
"""The most facts in one prompt, besides the notes on the task's own type."""
_RELATED_TASK = 0.55
_SOUGHT = 0.3
_SAME_FILES = 0.6


@dataclass(frozen=True)
class Query:
    text: str
    inputs: tuple[str, ...] = ()
    type: str | None = None
    named: bool = False
    """Whether the user named the type, and so declared that its tasks belong together however they are worded."""
    loose: bool = False
    """Whether this is a free-text search and not a task, so that only embedding similarity counts."""
    any_layout: bool = False
    """Whether the operator is searching. Then notes on any files are included, and the search may take its time."""


class Recall:
    """What one subject's memory holds on one query. Nothing is read until it is asked for."""

    def __init__(self, index: Index, store: Store, query: Query) -> None:
        self._index = index
        self._store = store
        self._query = query
        self._signature = Signature.of(query.text, () if query.loose else query.inputs)
        self._experiences = Experiences(store.connection, store.namespace)
        self._records: dict[str, TypeRecord] = {}

    @cached_property
    def types(self) -> list[str]:
        """Every id of the task's type."""
        return aliases(self._store.connection, self._store.namespace, self._query.type) if self._query.type else []

    @cached_property
    def _facts(self) -> list[KnownFact]:
        return Facts(self._store.connection, self._store.namespace).known_to(self._store.subject)

    @cached_property
    def _replacing(self) -> list[KnownFact]:
        return [fact for fact in self._facts if fact.replaces]

    def record(self, task_type: str) -> TypeRecord:
        if task_type not in self._records:
            self._records[task_type] = self._experiences.record(self._store.subject, task_type)
        return self._records[task_type]

    def troubled(self) -> bool:
        """Whether an agent has failed on a task of this type."""
        return self._experiences.troubled(self._store.subject, self._query.type or "")

    def experiences(self, gate: float = SAME_KIND) -> list[Experience]:
        """The relevant experiences, ranked by similarity, type, confirmation and how runs went after recalling each."""
        store, query = self._store, self._query
        shelf, chroma = experiences.shelf(store.namespace, store.subject), query.any_layout and store.subject is None
        hits = self._index.nearest(shelf, self._signature.text, _CANDIDATES, chroma=chroma)
        if not hits:
            return []
        closeness = {hit.key: hit.closeness for hit in hits}
        found = self._experiences.named(closeness)
        if query.type and len(hits) == _CANDIDATES:
            # The nearest few may all be failures, or all lack a word in common with the task.
            found += [e for e in self._experiences.best_of(store.subject, query.type) if e.id not in closeness]
        scored = []
        for experience in found:
            signature = experience.account.signature
            near = closeness.get(experience.id) or self._index.closeness(signature.text, self._signature.text)
            typed = experience.type in self.types
            like = similarity(self._signature, signature, near) + _OF_ITS_TYPE * typed
            relevant = near >= _SOUGHT if query.loose else like >= gate or (typed and query.named)
            if relevant and not self.record(experience.type).retires(experience):
                helps = (experience.helped + 1) / (experience.helped + experience.hurt + 2)
                score = (near if query.loose else like) + _CONFIRMED * bool(experience.confirmed)
                scored.append((round(score + _TRACK_RECORD * helps, 4), experience.runs, -experience.time, experience))
        return [self._current(entry[-1]) for entry in sorted(scored, key=lambda entry: entry[:3], reverse=True)]

    def _current(self, experience: Experience) -> Experience:
        """Strip an experience's method if a fact that it relied on no longer holds."""
        if self.hold(experience.account.relied_on):
            return experience
        return experience.model_copy(update={"account": experience.account.bare()})

    def hold(self, ids: Collection[str]) -> bool:
        """Whether none of these facts has been withdrawn, has expired or was replaced."""
        return not ids or set(ids) <= {f.id for f in self._facts if f.id in ids and self._standing(f) is f}

    def facts(self) -> list[KnownFact]:
        """Facts and notes, the most relevant first. One that was replaced brings up the one that took its place."""
        known = {fact.id: fact for fact in self._facts if not fact.always and self._in_scope(fact)}
        texts = tuple(fact.text for fact in known.values())
        shared = dict(zip(known, overlaps(self._query.text, texts), strict=True)) if known else {}
        shelves, text = sorted({fact.shelf for fact in known.values()}), self._signature.text
        hits = [hit for shelf in shelves for hit in self._index.nearest(shelf, text, 2 * len(known), among=known)]
        closeness = {hit.key: hit.closeness for hit in hits[::-1] if self._bears_on(known[hit.key], hit, shared)}
        if known and not (self._index.by_meaning() and len({hit.key for hit in hits}) == len(known)):
            # Words alone would miss a fact that is put another way, so until all are embedded any may be given.
            closeness |= {name: 0.0 for name, fact in known.items() if not fact.run_id}
        ranked = sorted(closeness, key=lambda name: -closeness[name] - _RANKED_BY_WORDS * shared[name])
        of_its_type = [name for name, fact in known.items() if fact.type in self.types]
        standing = (self._standing(known[name]) for name in [*of_its_type, *ranked])
        current = {fact.id: fact for fact in standing if fact and not fact.always}
        return list(current.values())[: None if self._query.any_layout else len(of_its_type) + MOST_FACTS]

    def _in_scope(self, fact: KnownFact) -> bool:
        """Whether a fact applies to the task's files. A note applies only to files laid out like its own run's."""
        if not fact.run_id or self._query.any_layout:
            return True
        if fact.origin is None:
            return fact.signature is not None and self._has_files_of(fact.signature)
        return fact.origin.layout == TaskTypeMatch(inputs=self._query.inputs).layout

    def _has_files_of(self, earlier: Signature) -> bool:
        """Compare file layouts for a note from before format 5, which kept names and headers as one set of words."""
        inputs = self._query.inputs
        then, now = set(earlier.layout), set(Signature.of("", inputs).layout)
        headers = words(without_numbers(" ".join(line.partition(": ")[2] for line in inputs)).casefold())
        return then.issuperset(headers) and len(then & now) >= _SAME_FILES * len(then | now)

    def _bears_on(self, fact: KnownFact, hit: Hit, shared: dict[str, float]) -> bool:
        if fact.signature and hit.text == fact.signature.text:
            return (
                hit.closeness >= _RELATED_TASK
                or similarity(self._signature, fact.signature, hit.closeness) >= SAME_KIND
            )
        strict = fact.run_id and not (self._query.inputs or self._query.loose)
        return hit.closeness + _SHARED_WORDS * shared[fact.id] >= (_NAMES_THE_THING if strict else _ON_TOPIC)

    def _standing(self, fact: KnownFact) -> KnownFact | None:
        return fact.successor(self._replacing) or (None if fact.expired else fact)
