"""How to search for a type of task, and how to act on it. Both explore in `evolve`, and are greedy elsewhere."""

from collections.abc import Iterable, Sequence

from evomagentic.backends.storage.choices import Choice, Choices, Credit
from evomagentic.core.bandit import Bandit
from evomagentic.core.episode import SKILL_ANSWERED
from evomagentic.core.learner import Situation

SEARCH, ACT = "search", "act"
TEAM = "the team"
SEARCHES = {"both": {"memory", "graph"}, "traces": {"memory"}, "corrections": {"graph"}, "none": set[str]()}
"""Each way, with the helpers that it lets in: traces are memory's experiences."""


def _search_credit(arm: str, helpers: Sequence[str]) -> Iterable[str]:
    used = SEARCHES[arm].intersection(helpers)
    return [name for name, kinds in SEARCHES.items() if used <= kinds <= SEARCHES[arm]]


def _act_credit(arm: str, helpers: Sequence[str]) -> Iterable[str]:
    """A skill gets nothing for a task that the team had to take over."""
    return [arm] if SKILL_ANSWERED in helpers or arm == TEAM else [] if "skills" in helpers else [TEAM]


class Bandits:
    def __init__(self, budget: float, seed: int) -> None:
        self._budget = budget
        self._seed = seed

    def search(self, situation: Situation, ways: Sequence[str]) -> str:
        return self._choose(SEARCH, situation, ways, _search_credit)

    def act(self, situation: Situation, skills: Sequence[str]) -> str | None:
        """One of the skills, which are given best first, or None for the team."""
        arm = self._choose(ACT, situation, [*skills, TEAM], _act_credit)
        return None if arm == TEAM else arm

    def _choose(self, name: str, situation: Situation, arms: Sequence[str], credit: Credit) -> str:
        store = situation.store
        choices = Choices(store.connection, store.namespace)
        if earlier := [choice.arm for choice in choices.of_run(situation.run_id, name) if choice.arm in arms]:
            return earlier[0]
        evidence = choices.evidence(name, situation.task_type, arms, credit=credit)
        seeds, budget = (
            (self._seed, name, situation.task.text, evidence.latest),
            0 if situation.frozen else self._budget,
        )
        about = {"run_id": situation.run_id, "bandit": name, "type": situation.task_type}
        choice = Choice.drawn(Bandit(arms, evidence.pulls), budget, seeds, **about)
        if not situation.frozen:
            choices.note(choice)
            store.connection.commit()
        return choice.arm
