"""How to search for a type of task. The bandit explores in `evolve`, and is greedy elsewhere."""

from collections.abc import Iterable, Sequence

from evomagentic.backends.storage.choices import Choices
from evomagentic.core.bandit import Bandit
from evomagentic.core.learner import Situation

SEARCH = "search"
SEARCHES = {"both": {"memory", "graph"}, "traces": {"memory"}, "corrections": {"graph"}, "none": set[str]()}
"""Each way, with the helpers that it lets in: traces are memory's experiences."""


def _credit(arm: str, helpers: Sequence[str]) -> Iterable[str]:
    used = SEARCHES[arm].intersection(helpers)
    return [name for name, kinds in SEARCHES.items() if used <= kinds <= SEARCHES[arm]]


class Bandits:
    def __init__(self, budget: float, seed: int) -> None:
        self._budget = budget
        self._seed = seed

    def search(self, situation: Situation, ways: Sequence[str]) -> str:
        """One of the ways, and the same one each time that a run asks."""
        store = situation.store
        choices = Choices(store.connection, store.namespace)
        if earlier := [choice.arm for choice in choices.of_run(situation.run_id, SEARCH) if choice.arm in ways]:
            return earlier[0]
        evidence = choices.evidence(SEARCH, situation.task_type, ways, credit=_credit)
        budget, seeds = 0 if situation.frozen else self._budget, (self._seed, SEARCH, situation.task.text)
        about = {"run_id": situation.run_id, "bandit": SEARCH, "type": situation.task_type}
        choice = evidence.choice(Bandit(ways, evidence.pulls), budget, seeds, **about)
        if not situation.frozen:
            choices.note(choice)
            store.connection.commit()
        return choice.arm
