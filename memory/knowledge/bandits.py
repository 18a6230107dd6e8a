"""A bandit that chooses which memories to recall for a type of task. It explores only in `evolve`."""

from collections.abc import Iterable, Sequence

from evomagentic.backends.storage.choices import Choices
from evomagentic.core.bandit import Bandit
from evomagentic.core.learner import Situation

SEARCH = "search"
SEARCHES = {"both": {"memory", "graph"}, "traces": {"memory"}, "corrections": {"graph"}, "none": set[str]()}
"""Each arm, with the learners whose memories it recalls. "Traces" are the `memory` learner's experiences."""


def _credit(arm: str, helpers: Sequence[str]) -> Iterable[str]:
    used = SEARCHES[arm].intersection(helpers)
    return [name for name, kinds in SEARCHES.items() if used <= kinds <= SEARCHES[arm]]


def choose_search(situation: Situation, ways: Sequence[str], explore: float, seed: int) -> str:
    """Choose one of `ways`, exploring with a probability of at most `explore`. A run always gets the same one."""
    store = situation.store
    choices = Choices(store.connection, store.namespace)
    if earlier := [choice.arm for choice in choices.of_run(situation.run_id, SEARCH) if choice.arm in ways]:
        return earlier[0]
    evidence = choices.evidence(SEARCH, situation.task_type, ways, credit=_credit)
    budget, seeds = 0 if situation.frozen else explore, (seed, SEARCH, situation.task.text)
    about = {"run_id": situation.run_id, "bandit": SEARCH, "type": situation.task_type}
    choice = evidence.choice(Bandit(ways, evidence.pulls), budget, seeds, **about)
    if not situation.frozen:
        choices.note(choice)
        store.connection.commit()
    return choice.arm
