"""Experience memory as a learner."""

from collections.abc import Sequence

from evomagentic.backends.index.search import Index
from evomagentic.core.episode import LogEvent
from evomagentic.core.learner import Advice, Learner, Situation, Store, Workshop
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.memory import advice
from evomagentic.memory.episode_summary import account_of
from evomagentic.memory.experiences import Experience, Experiences
from evomagentic.memory.facts import Facts
from evomagentic.memory.recall import Query, Recall
from evomagentic.memory.reflection import reflect
from evomagentic.memory.task_types import type_of


class Memory(Learner):
    name = "memory"

    def __init__(self, index: Index, settings: Settings) -> None:
        self.index = index
        self.settings = settings
        self._under_graph = "graph" in settings.learning
        """Then the graph recalls the experiences, and its teacher looks into failures."""

    def recall(self, situation: Situation) -> Sequence[Advice]:
        """What users said comes first in the budget, and is given even while experiences are switched off."""
        budget, recall = advice.Budget(self.settings.recall_tokens), self.recall_for(situation)
        facts = advice.on_facts(recall.facts(), budget)
        ranked = [] if situation.mode == "off" or self._under_graph else self.relevant(recall, situation)
        return facts + (self.presented(ranked, recall, situation, budget) if ranked else [])

    def recall_for(self, situation: Situation) -> Recall:
        if situation.query is not None:
            return Recall(self.index, situation.store, Query(redact(situation.query), loose=True))
        query = Query(redact(situation.task.text), situation.inputs, situation.task_type, bool(situation.task.type))
        return Recall(self.index, situation.store, query)

    def relevant(self, recall: Recall, situation: Situation) -> list[Experience]:
        return recall.experiences()

    def presented(
        self, ranked: list[Experience], recall: Recall, situation: Situation, budget: advice.Budget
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
        if (episode := event.episode) is None:
            return
        for outcome, change in ((event.previous, -1), (event.outcome, +1)):
            # When a skill answered, no agent read what was recalled.
            if not episode.excuses(outcome) and not episode.used.skill:
                experiences.credit(episode.used.memories, outcome, change)
        if account := account_of(episode, event.outcome):
            experiences.put(account if facts.holds(account.relied_on) else account.bare(), type_of(episode), event)
        else:
            experiences.remove(episode.run_id)

    def study(self, store: Store, workshop: Workshop) -> None:
        if not self._under_graph:
            reflect(store, workshop)
