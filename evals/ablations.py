"""Memory with one part changed, to show what that part is worth. No memory is `c0`, and the summaries are `s1`."""

from collections.abc import Sequence
from random import Random
from typing import Any, ClassVar

from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import experiences
from evomagentic.core.clipping import clip
from evomagentic.core.learner import Advice, Situation
from evomagentic.core.templates import render
from evomagentic.evals.learning import LearningTeam
from evomagentic.graph.learners import index_of
from evomagentic.memory.advice import Budget
from evomagentic.memory.experiences import Experience, Experiences
from evomagentic.memory.learner import Memory
from evomagentic.memory.recall import Recall

_LONGEST_LOG = 3000


class _Random(Memory):
    def relevant(self, recall: Recall, situation: Situation) -> list[Experience]:
        store = situation.store
        kept = Experiences(store.connection, store.namespace).where(experiences.c.subject == store.subject)
        return Random(situation.task.text).sample(kept, min(len(kept), self.settings.recall_count))


class _Ungated(Memory):
    def relevant(self, recall: Recall, situation: Situation) -> list[Experience]:
        return recall.experiences(gate=float("-inf"))


class _Raw(Memory):
    def presented(self, ranked: list[Experience], recall: Recall, situation: Situation, budget: Budget) -> list[Advice]:
        log, advice = Log(situation.store.connection.engine, situation.store.namespace), []
        for experience in ranked[: self.settings.recall_count]:
            if (event := log.standing(experience.account.run_id)) and event.episode:
                text = render("evals/prompts/raw_log", episode=event.episode, good=experience.account.good)
                advice.append(Advice(text=clip(text, _LONGEST_LOG), sources=(experience.id,)))
        roles = ["manager", *situation.agents]
        return [one.model_copy(update={"role": role}) for role in roles for one in advice]


class _Ablation(LearningTeam):
    memory: ClassVar[type[Memory]]

    def own(self) -> Sequence[Any]:
        return [self.memory(index_of(self.services.home, self.services.settings), self.services.settings)]


class RandomMemories(_Ablation):
    """Experiences drawn at random in place of the relevant ones."""

    memory = _Random


class UngatedMemories(_Ablation):
    """The nearest experiences, however far off they are."""

    memory = _Ungated


class RawLogs(_Ablation):
    """The relevant experiences' whole transcripts in place of their summaries, outside the budget."""

    memory = _Raw
