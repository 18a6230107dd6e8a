"""Memory as a learner."""

from collections.abc import Sequence

from sqlalchemy import bindparam, exists, func, select

from evomagentic.backends.index.search import Index
from evomagentic.backends.storage import tables
from evomagentic.core.episode import Episode, LogEvent
from evomagentic.core.learner import Advice, Learner, Situation, Store, Workshop
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.memory import advice
from evomagentic.memory.answers import Answers
from evomagentic.memory.confirmed import ConfirmedRuns
from evomagentic.memory.episode_summary import summarize
from evomagentic.memory.experiences import Experience, Experiences, shelf
from evomagentic.memory.facts import Facts, shelves
from evomagentic.memory.proposals import Proposals
from evomagentic.memory.recall import Query, Recall
from evomagentic.memory.rule_teacher import RuleTeacher, lock_of
from evomagentic.memory.task_types import type_of

_HELD = select(
    exists().where(tables.facts.c.namespace == bindparam("namespace"), ~tables.facts.c.always),
    select(func.count()).where(tables.confirmed_runs.c.namespace == bindparam("namespace")).scalar_subquery(),
)
"""Whether a namespace has facts or notes, and how many confirmed runs. With neither, a request costs this one query."""


class Memory(Learner):
    """Keeps and recalls facts, notes, confirmed answers and each subject's experiences, and proposes rules.

    Experiences are of the graph's own agents. A run of another agent has no task type, and leaves none.
    """

    name = "memory"

    def __init__(self, index: Index, settings: Settings) -> None:
        self.index = index
        self.settings = settings
        self._answers = Answers(index, settings.recall_count)
        self._under_graph = "graph" in settings.learning
        """Whether the knowledge graph is on, in which case it recalls the experiences instead."""

    def recall(self, situation: Situation) -> Sequence[Advice]:
        """Recall facts and notes first, even if `auto` has turned memory off, and then answers and experiences."""
        budget, recall = advice.TokenBudget(self.settings.recall_tokens), self.recall_for(situation)
        has_facts, confirmed = situation.store.connection.execute(_HELD, {"namespace": situation.store.namespace}).one()
        given = advice.on_facts(recall.facts(), budget) if has_facts else []
        if situation.mode == "off":
            return given
        if situation.query is None and "memory" in self.settings.learning:
            given += self._answers.advice(situation, confirmed, budget)
        if self._under_graph or not situation.task_type or not self.pays(recall, situation):
            return given
        ranked = self.relevant(recall, situation)
        return given + (self.presented(ranked, recall, situation, budget) if ranked else [])

    def pays(self, recall: Recall, situation: Situation) -> bool:
        """Whether experiences are worth their tokens. Under `auto`, they are not for a type that has never failed."""
        return self.settings.learn != "auto" or situation.query is not None or recall.troubled()

    def recall_for(self, situation: Situation) -> Recall:
        if situation.query is not None:
            return Recall(self.index, situation.store, Query(redact(situation.query), situation.inputs, loose=True))
        query = Query(redact(situation.task.text), situation.inputs, situation.task_type, bool(situation.task.type))
        return Recall(self.index, situation.store, query)

    def relevant(self, recall: Recall, situation: Situation) -> list[Experience]:
        return recall.experiences()

    def presented(
        self, ranked: list[Experience], recall: Recall, situation: Situation, budget: advice.TokenBudget
    ) -> list[Advice]:
        if situation.query is not None:
            return advice.on_search(ranked[: self.settings.recall_count], budget)
        record = recall.record(ranked[0].type)
        return advice.on_experiences(ranked, record, situation.agents, self.settings.recall_count, budget)

    def learn(self, event: LogEvent, store: Store) -> None:
        experiences, facts = Experiences(store.connection, event.namespace), Facts(store.connection, event.namespace)
        for name in event.forgotten:
            experiences.remove(name)
        for name in facts.apply(event):
            experiences.strip_those_shown(name)
        ConfirmedRuns(store.connection, event.namespace).apply(event)
        if event.forgotten or event.previous:
            Proposals(store.connection, event.namespace).withdraw(event)
        if event.episode and event.episode.typing.id:
            _add_experience(experiences, facts, event, event.episode)

    def study(self, store: Store, workshop: Workshop) -> None:
        """Embed what requests will search, store the operator's experiences in Chroma, and work on proposed rules."""
        connection, namespace = store.connection, store.namespace
        has_facts, confirmed = connection.execute(_HELD, {"namespace": namespace}).one()
        if confirmed:
            self._answers.prepare(ConfirmedRuns(connection, namespace), confirmed)
        connection.commit()
        if has_facts:
            self.index.prepare(shelves(namespace, None)[1])
        if store.subject is None:
            self.index.prepare(shelf(namespace, None), chroma=True)
        if confirmed or has_facts:
            with self.index.home.if_free(lock_of(namespace)) as free:
                if free:
                    RuleTeacher(connection, namespace, workshop).work()


def _add_experience(experiences: Experiences, facts: Facts, event: LogEvent, episode: Episode) -> None:
    for outcome, change in ((event.previous, -1), (event.outcome, +1)):
        # When a skill answered, no agent read what was recalled.
        if not episode.excuses(outcome) and not episode.used.skill:
            experiences.credit(episode.used.memories, outcome, change)
    if account := summarize(episode, event.trace, event.outcome):
        # A run from before format 5 has no trace, so its program is known only from its earlier summary.
        earlier = experiences.account(episode.run_id) if event.trace is None and account.good else None
        if earlier and (earlier.program or earlier.tools):
            account = account.model_copy(update=earlier.model_dump(include={"author", "program", "tools"}))
        experiences.put(account if facts.holds(account.relied_on) else account.bare(), type_of(episode), event)
    elif event.previous:
        experiences.remove(episode.run_id)
