"""Find what bears on a task, through the relevance gate, and rank it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from evomagentic.backends.index.passages import Hit
from evomagentic.backends.index.search import Index
from evomagentic.backends.storage.type_ids import aliases
from evomagentic.core.episode import TaskTypeMatch
from evomagentic.core.learner import Store
from evomagentic.core.words import key_words, words
from evomagentic.memory import experiences
from evomagentic.memory.episode_summary import EpisodeSummary
from evomagentic.memory.experiences import Experience, Experiences, TypeRecord
from evomagentic.memory.facts import Facts, KnownFact
from evomagentic.memory.intent import asks_the_same, cues, intent_of
from evomagentic.memory.methods import Method, Methods
from evomagentic.memory.similarity import SAME_KIND, Signature, similarity, without_numbers

_CANDIDATES = 32
_OF_ITS_TYPE = 0.1
"""Similarity that a task gains by being of the same type, so that a wording that is new to the type still passes."""
_CONFIRMED, _TRACK_RECORD = 0.3, 0.6
_ON_TOPIC = (0.35, 0.25, 0.15)
"""The closeness at which a fact bears on a task, by whether they share no key word, one, or more."""
_RELATED_TASK = 0.55
_SOUGHT = 0.3
_SAME_FILES = 0.6


@dataclass(frozen=True)
class Query:
    text: str
    inputs: tuple[str, ...] = ()
    type: str | None = None
    named: bool = False
    """The user gave the type, and so says that its tasks belong together however they are worded."""
    loose: bool = False
    """A search in someone's own words, which has only meaning to go by."""
    any_layout: bool = False
    """The operator is looking through the notes, and no task is at work that one could be wrongly applied to."""


class Recall:
    """What one subject's memory holds on one query. Nothing is read until it is asked for."""

    def __init__(self, index: Index, store: Store, query: Query) -> None:
        self._index = index
        self._store = store
        self._query = query
        self._signature = Signature.of(query.text, () if query.loose else query.inputs)
        self._experiences = Experiences(store.connection, store.namespace)
        self._methods = Methods(store.connection, store.namespace)
        self._records: dict[str, TypeRecord] = {}

    @cached_property
    def types(self) -> list[str]:
        """Every id of the task's type."""
        return aliases(self._store.connection, self._store.namespace, self._query.type) if self._query.type else []

    @cached_property
    def _facts(self) -> list[KnownFact]:
        return Facts(self._store.connection, self._store.namespace).known_to(self._store.subject)

    def record(self, task_type: str) -> TypeRecord:
        if task_type not in self._records:
            self._records[task_type] = self._experiences.record(self._store.subject, task_type)
        return self._records[task_type]

    def troubled(self) -> bool:
        """Whether a run of the task's type has failed or wandered."""
        return self._methods.troubled(self.types) or self._experiences.troubled(self._store.subject, self.types)

    def method(self, agents: Collection[str]) -> Method | None:
        return self._methods.best_for(self._query.text, self.types, agents)

    def experiences(self, gate: float = SAME_KIND) -> list[Experience]:
        """The best first: by similarity, type, trust, and how runs went after each was recalled."""
        store, query = self._store, self._query
        hits = self._index.nearest(experiences.shelf(store.namespace, store.subject), self._signature.text, _CANDIDATES)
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
            if (
                relevant
                and self._same_request(experience.account)
                and not self.record(experience.type).retires(experience)
            ):
                helps = (experience.helped + 1) / (experience.helped + experience.hurt + 2)
                score = (near if query.loose else like) + _CONFIRMED * bool(experience.confirmed)
                scored.append((round(score + _TRACK_RECORD * helps, 4), experience.runs, -experience.time, experience))
        return [self._current(entry[-1]) for entry in sorted(scored, key=lambda entry: entry[:3], reverse=True)]

    def _same_request(self, account: EpisodeSummary) -> bool:
        """An experience in which tools acted is no guide to a request that does not ask for that."""
        actions = account.tools if account.actions is None else account.actions
        if self._query.loose or not actions:
            return True
        earlier = intent_of(account.task)
        return asks_the_same(intent_of(self._query.text), earlier, cues(earlier, actions, account.arguments))

    def _current(self, experience: Experience) -> Experience:
        """A method that was worked out under a fact holds only as long as the fact does."""
        if self.hold(experience.account.relied_on):
            return experience
        return experience.model_copy(update={"account": experience.account.bare()})

    def hold(self, ids: Collection[str]) -> bool:
        """Whether none of these facts has been withdrawn, has expired or was replaced."""
        return not ids or set(ids) <= {f.id for f in self._facts if f.id in ids and self._standing(f) is f}

    def facts(self) -> list[KnownFact]:
        """Facts and notes, the most relevant first. One that was replaced brings up the one that took its place."""
        known = {fact.id: fact for fact in self._facts if not fact.always and self._in_scope(fact)}
        scores = {fact.id: 1.0 for fact in known.values() if fact.type in self.types}
        if known and not self._index.by_meaning():
            # Words alone would miss a fact that is put another way, so all are given for as long as there is room.
            scores |= {fact.id: 0.0 for fact in known.values() if not fact.run_id}
        for shelf in sorted({fact.shelf for fact in known.values()}):
            for hit in self._index.nearest(shelf, self._signature.text, max(_CANDIDATES, 2 * len(self._facts))):
                if hit.key in known and self._bears_on(known[hit.key], hit):
                    scores[hit.key] = scores.get(hit.key, 0) + hit.closeness
        standing = (self._standing(known[name]) for name in sorted(scores, key=lambda name: -scores[name]))
        return list({fact.id: fact for fact in standing if fact and not fact.always}.values())

    def _in_scope(self, fact: KnownFact) -> bool:
        """A note is for files of its own run's layout. One that names its caller's things stays with that caller."""
        if not fact.run_id or self._query.any_layout:
            return True
        if fact.origin is None:
            return fact.signature is not None and self._has_files_of(fact.signature)
        if fact.subject != self._store.subject and not self._key_words.issuperset(fact.origin.personal):
            return False
        return fact.origin.layout == TaskTypeMatch(inputs=self._query.inputs).layout

    def _has_files_of(self, earlier: Signature) -> bool:
        """For a note from before format 5, which kept the words of its files' names and headers in one heap."""
        inputs = self._query.inputs
        then, now = set(earlier.layout), set(Signature.of("", inputs).layout)
        headers = words(without_numbers(" ".join(line.partition(": ")[2] for line in inputs)).casefold())
        return then.issuperset(headers) and len(then & now) >= _SAME_FILES * len(then | now)

    def _bears_on(self, fact: KnownFact, hit: Hit) -> bool:
        if fact.signature and hit.text == fact.signature.text:
            return (
                hit.closeness >= _RELATED_TASK
                or similarity(self._signature, fact.signature, hit.closeness) >= SAME_KIND
            )
        in_common = min(len(self._key_words & key_words(fact.text)), 2)
        # Without files in common, a note reaches another kind of task only if that names the very thing.
        if fact.run_id and not (self._query.inputs or self._query.loose) and in_common < 2:
            return False
        return hit.closeness >= _ON_TOPIC[in_common]

    @cached_property
    def _key_words(self) -> frozenset[str]:
        return key_words(self._query.text)

    def _standing(self, fact: KnownFact) -> KnownFact | None:
        return fact.successor(self._facts) or (None if fact.expired else fact)
