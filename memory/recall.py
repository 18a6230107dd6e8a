"""Find what bears on a task, through the relevance gate, and rank it."""

from collections.abc import Collection
from dataclasses import dataclass

from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.learner import Store
from evomagentic.memory import experiences, facts
from evomagentic.memory.experiences import Experience, Experiences, Record
from evomagentic.memory.facts import Facts, KnownFact
from evomagentic.memory.similarity import SAME_KIND, Signature, likeness
from evomagentic.memory.supersession import key_words, successor

_CANDIDATES = 32
_OF_ITS_TYPE = 0.1
"""Likeness that a task gains by being of the same type, so that a wording that is new to the type still passes."""
_CONFIRMED, _TRACK_RECORD = 0.3, 0.6
_ON_TOPIC = (0.35, 0.25, 0.15)
"""The closeness at which a fact bears on a task, by whether they share no key word, one, or more."""
_RELATED_TASK = 0.55
_SOUGHT = 0.3


@dataclass(frozen=True)
class Query:
    text: str
    inputs: tuple[str, ...] = ()
    type: str | None = None
    named: bool = False
    """The user gave the type, and so says that its tasks belong together however they are worded."""
    loose: bool = False
    """A search in someone's own words, which has only meaning to go by."""


class Recall:
    def __init__(self, index: Index, store: Store, query: Query) -> None:
        self._index = index
        self._store = store
        self._query = query
        self._signature = Signature.of(query.text, query.inputs)
        self.types = aliases(store.connection, store.namespace, query.type) if query.type else []
        self._experiences = Experiences(store.connection, store.namespace)
        self._records: dict[str, Record] = {}
        self._facts = Facts(store.connection, store.namespace).known_to(store.subject)

    def record(self, task_type: str) -> Record:
        if task_type not in self._records:
            self._records[task_type] = self._experiences.record(self._store.subject, task_type)
        return self._records[task_type]

    def experiences(self, gate: float = SAME_KIND) -> list[Experience]:
        """The best first: by likeness, type, trust, and how runs went after each was recalled."""
        store, query = self._store, self._query
        hits = self._index.nearest(experiences.shelf(store.namespace, store.subject), self._signature.text, _CANDIDATES)
        closeness = {hit.key: hit.closeness for hit in hits}
        found = self._experiences.named(closeness)
        if query.type:
            # The nearest few may all be failures, or all lack a word in common with the task.
            found += [e for e in self._experiences.best_of(store.subject, query.type) if e.id not in closeness]
        scored = []
        for experience in found:
            near = closeness.get(experience.id) or self._closeness(experience.account.signature.text)
            typed = experience.type in self.types
            like = likeness(self._signature, experience.account.signature, near) + _OF_ITS_TYPE * typed
            relevant = near >= _SOUGHT if query.loose else like >= gate or (typed and query.named)
            if relevant and not self.record(experience.type).retires(experience):
                helps = (experience.helped + 1) / (experience.helped + experience.hurt + 2)
                score = (near if query.loose else like) + _CONFIRMED * bool(experience.confirmed)
                scored.append((round(score + _TRACK_RECORD * helps, 4), experience.runs, -experience.time, experience))
        return [self._current(entry[-1]) for entry in sorted(scored, key=lambda entry: entry[:3], reverse=True)]

    def _closeness(self, text: str) -> float:
        embed = self._index.embedder.embed
        return float(embed([text])[0] @ embed([self._signature.text])[0])

    def _current(self, experience: Experience) -> Experience:
        """A method that was worked out under a fact holds only as long as the fact does."""
        if self.hold(experience.account.relied_on):
            return experience
        return experience.model_copy(update={"account": experience.account.bare()})

    def hold(self, ids: Collection[str]) -> bool:
        """Whether none of these facts has been withdrawn, has expired or was superseded."""
        return set(ids) <= {fact.id for fact in self._facts if fact.id in ids and self._standing(fact) is fact}

    def facts(self) -> list[KnownFact]:
        """The most relevant first. One that was superseded brings up the one that took its place."""
        known = {fact.id: fact for fact in self._facts}
        scores = {fact.id: 1.0 for fact in self._facts if fact.type in self.types}
        words = key_words(self._query.text)
        for shelf in facts.shelves(self._store.namespace, self._store.subject):
            for hit in self._index.nearest(shelf, self._signature.text, _CANDIDATES):
                if (fact := known.get(hit.key)) is None:
                    continue
                if fact.signature and hit.text == fact.signature.text:
                    alike = likeness(self._signature, fact.signature, hit.closeness) >= SAME_KIND
                    relevant = alike or hit.closeness >= _RELATED_TASK
                else:
                    relevant = hit.closeness >= _ON_TOPIC[min(len(words & key_words(fact.text)), 2)]
                if relevant:
                    scores[fact.id] = scores.get(fact.id, 0) + hit.closeness
        standing = (self._standing(known[name]) for name in sorted(scores, key=lambda name: -scores[name]))
        return list({fact.id: fact for fact in standing if fact}.values())

    def _standing(self, fact: KnownFact) -> KnownFact | None:
        return successor(fact, self._facts, self._index.embedder) or (None if fact.expired else fact)
