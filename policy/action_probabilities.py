"""Turn the network's preferences and the evidence into each action's probability."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from evomagentic.core.bandit import Bandit
from evomagentic.core.settings import Rule

_LEAST_FAVOUR = 0.5


@dataclass(frozen=True)
class ActionProbabilities:
    leader: str
    """What is done unless it is a trial."""
    of: Mapping[str, float]


def weighed(
    rule: Rule, bandit: Bandit, prefer: Callable[[], Mapping[str, float]], budget: float
) -> ActionProbabilities:
    """The network is asked only when there is something to choose. With no budget, the choice is greedy."""
    if len(bandit.arms) == 1:
        return ActionProbabilities(bandit.default, {bandit.default: 1.0})
    preferences = cache(prefer)
    if rule == "plain":
        leader = max(bandit.arms, key=preferences().__getitem__)
        return ActionProbabilities(leader, preferences() if budget else {leader: 1.0})
    proven = [arm for arm in bandit.arms if bandit.beats(arm, bandit.default)]
    leader = max([bandit.default, *proven], key=preferences().__getitem__) if proven else bandit.default
    return ActionProbabilities(leader, bandit.odds(leader, budget, lambda arm: _LEAST_FAVOUR + preferences()[arm]))
