"""Variants of memory with one part changed, which show what that part is worth. `s1` is the unchanged memory."""

from random import Random

from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import experiences
from evomagentic.core.clipping import clip
from evomagentic.core.learner import Advice, Situation
from evomagentic.core.templates import render
from evomagentic.memory.advice import TokenBudget
from evomagentic.memory.experiences import Experience, Experiences
from evomagentic.memory.learner import Memory
from evomagentic.memory.recall import Recall

_LONGEST_LOG = 3000


class RandomMemory(Memory):
    """Recalls experiences drawn at random in place of the relevant ones."""

    def relevant(self, recall: Recall, situation: Situation) -> list[Experience]:
        store = situation.store
        kept = Experiences(store.connection, store.namespace).where(experiences.c.subject == store.subject)
        return Random(situation.task.text).sample(kept, min(len(kept), self.settings.recall_count))


class UngatedMemory(Memory):
    """Recalls the nearest experiences, with no threshold on their relevance."""

    def relevant(self, recall: Recall, situation: Situation) -> list[Experience]:
        return recall.experiences(gate=float("-inf"))


class RawMemory(Memory):
    """Recalls the relevant experiences' whole transcripts in place of their summaries, with no token budget."""

    def presented(
        self, ranked: list[Experience], recall: Recall, situation: Situation, budget: TokenBudget
    ) -> list[Advice]:
        log, advice = Log(situation.store.connection.engine, situation.store.namespace), []
        for experience in ranked[: self.settings.recall_count]:
            if (event := log.standing(experience.account.run_id)) and event.episode:
                text = render("evals/prompts/raw_log", episode=event.episode, good=experience.account.good)
                advice.append(Advice(text=clip(text, _LONGEST_LOG), sources=(experience.id,)))
        roles = ["manager", *situation.agents]
        return [one.model_copy(update={"role": role}) for role in roles for one in advice]
