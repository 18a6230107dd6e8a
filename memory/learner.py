"""Experience memory as a learner."""

from collections.abc import Sequence

from evomagentic.backends.index.search import Index
from evomagentic.core.episode import LogEvent
from evomagentic.core.learner import Advice, Learner, Situation, Store, Workshop
from evomagentic.core.redaction import redact
from evomagentic.core.settings import Settings
from evomagentic.memory import advice
from evomagentic.memory.episode_summary import EpisodeSummary, summarize
from evomagentic.memory.experiences import Experience, Experiences
from evomagentic.memory.facts import Facts
from evomagentic.memory.methods import Methods
from evomagentic.memory.recall import Query, Recall
from evomagentic.memory.reflection import reflect
from evomagentic.memory.task_types import type_of


class Memory(Learner):
    """Keeps and recalls facts, notes, each subject's own experiences, and the methods that subjects share."""

    name = "memory"

    def __init__(self, index: Index, settings: Settings) -> None:
        self.index = index
        self.settings = settings
        self._under_graph = "graph" in settings.learning
        """Then the graph recalls the experiences, and its teacher looks into failures."""

    def recall(self, situation: Situation) -> Sequence[Advice]:
        """What users said comes first in the budget, and is given even while experiences are switched off."""
        budget, recall = advice.TokenBudget(self.settings.recall_tokens), self.recall_for(situation)
        given = advice.on_facts(recall.facts(), situation, budget)
        if situation.mode == "off" or not self.pays(recall, situation):
            return given
        ranked = [] if self._under_graph else self.relevant(recall, situation)
        if ranked:
            given += self.presented(ranked, recall, situation, budget)
        return given + self._method(recall, situation, budget)

    def pays(self, recall: Recall, situation: Situation) -> bool:
        """Under `auto`, a type that has always gone smoothly is spared the tokens of an example."""
        return self.settings.learn != "auto" or situation.query is not None or recall.troubled()

    def _method(self, recall: Recall, situation: Situation, budget: advice.TokenBudget) -> list[Advice]:
        """A subject's own judged runs are its experiences, which say more than their method does."""
        method = recall.method(situation.agents) if situation.query is None else None
        if method is None or all(
            run.subject == situation.store.subject and run.good is not None for run in method.runs
        ):
            return []
        if not any(step.tool for step in method.steps) and not method.confirmed(good=True):
            return []  # That some agent gave some answer is not worth its tokens.
        return advice.on_method(method, budget)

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
        Methods(store.connection, event.namespace).apply(event)
        if (episode := event.episode) is None:
            return
        for outcome, change in ((event.previous, -1), (event.outcome, +1)):
            # When a skill answered, no agent read what was recalled.
            if not episode.excuses(outcome) and not episode.used.skill:
                experiences.credit(episode.used.memories, outcome, change)
        if account := summarize(episode, event.trace, event.outcome):
            if event.trace is None:
                account = _with_earlier_method(account, experiences.account(episode.run_id))
            experiences.put(account if facts.holds(account.relied_on) else account.bare(), type_of(episode), event)
        elif event.previous:
            experiences.remove(episode.run_id)

    def study(self, store: Store, workshop: Workshop) -> None:
        if not self._under_graph:
            reflect(store, workshop)


def _with_earlier_method(account: EpisodeSummary, earlier: EpisodeSummary | None) -> EpisodeSummary:
    """A run from before format 5 has no trace, so its program or tools are known only from its earlier summary."""
    if not (account.good and earlier and (earlier.program or earlier.tools)):
        return account
    return account.model_copy(update=earlier.model_dump(include={"author", "program", "tools", "actions", "reasoning"}))
