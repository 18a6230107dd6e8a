"""A cautious bandit: it keeps to a default until another arm is shown to be better, and explores where that may pay."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from statistics import NormalDist

SURE = 0.95
"""How likely it has to be that an arm is better, before it is relied on."""

_FEWEST_PULLS = 3
_FEWEST_FAILURES = 2
_UNTRIED_MEAN, _UNTRIED_VARIANCE = 0.2, 0.25
"""Every arm starts with one imagined pull: worse than a coin, and as uncertain."""
_FADING = 0.96
_IMPROBABLE = 0.001


@dataclass(frozen=True)
class Pull:
    """A confirmed outcome, and every arm that would have led to it."""

    arms: frozenset[str]
    reward: float
    good: bool


@dataclass(frozen=True)
class Estimate:
    pulls: int
    right: int
    mean: float
    variance: float
    """Of the mean."""

    @classmethod
    def of(cls, pulls: Sequence[Pull]) -> "Estimate":
        """The later a pull, the more it counts."""
        weighted = [(_FADING**age, pull.reward) for age, pull in enumerate(reversed(pulls))]
        total = 1 + sum(weight for weight, _ in weighted)
        mean = (_UNTRIED_MEAN + sum(weight * reward for weight, reward in weighted)) / total
        spread = (_UNTRIED_VARIANCE + sum(weight * (reward - mean) ** 2 for weight, reward in weighted)) / total
        return cls(len(pulls), sum(pull.good for pull in pulls), mean, spread / total)

    def __str__(self) -> str:
        return f"{self.right} of {self.pulls} right"


class Bandit:
    """`arms` are in order of preference, the default first. `pulls` are in order of time."""

    def __init__(self, arms: Sequence[str], pulls: Sequence[Pull]) -> None:
        self.arms = arms
        self.default = arms[0]
        self._pulls = _since_the_last_change(pulls)
        self.estimates = {arm: Estimate.of([pull for pull in self._pulls if arm in pull.arms]) for arm in arms}

    def chance(self, arm: str, other: str) -> float:
        """That one arm's mean reward is above another's."""
        a, b = self.estimates[arm], self.estimates[other]
        return NormalDist().cdf((a.mean - b.mean) / math.sqrt(a.variance + b.variance))

    def beats(self, arm: str, other: str) -> bool:
        tried = min(self.estimates[arm].pulls, self.estimates[other].pulls) >= _FEWEST_PULLS
        return tried and self.chance(arm, other) >= SURE

    def leader(self) -> str:
        """The greedy choice."""
        leader = self.default
        for arm in self.arms[1:]:
            leader = arm if self.beats(arm, self.default) and self.beats(arm, leader) else leader
        return leader

    def odds(self, leader: str, budget: float, favour: Callable[[str], float] | None = None) -> dict[str, float]:
        """Each arm's probability. The others share `budget` at most, and nothing while the leader does not fail."""
        lead = self.estimates[leader]
        if not budget or lead.pulls - lead.right < _FEWEST_FAILURES:
            return {leader: 1.0}
        hopes = {arm: self.chance(arm, leader) for arm in self.arms if self._differs(arm, leader)}
        if (share := budget * min(2 * max(hopes.values(), default=0), 1) ** 3) < _IMPROBABLE:
            return {leader: 1.0}
        weights = {arm: hope**3 * (favour(arm) if favour else 1) for arm, hope in hopes.items()}
        return {leader: 1 - share} | {arm: share * weight / sum(weights.values()) for arm, weight in weights.items()}

    def _differs(self, arm: str, other: str) -> bool:
        """Two arms that have always come to the same run are not worth comparing."""
        return any((arm in pull.arms) != (other in pull.arms) for pull in self._pulls)

    def why(self, arm: str, leader: str) -> str:
        """The reason for a choice, in words."""
        estimates, default = self.estimates, self.default
        if arm != leader:
            return f"A trial, since {leader} has {estimates[leader]}."
        if arm != default:
            return f"It has done better than {default}: {estimates[arm]}, against {estimates[default]}."
        record = f" It has {estimates[arm]}." if estimates[arm].pulls else ""
        return f"It is the default, and nothing has been shown to do better.{record}"


def drawn(odds: Mapping[str, float], *seed: object) -> str:
    """The same seed gives the same arm, in any process."""
    return Random(repr(seed)).choices(list(odds), list(odds.values()))[0]


def _since_the_last_change(pulls: Sequence[Pull]) -> Sequence[Pull]:
    """A streak of failures that an arm's record cannot explain makes all older evidence void, every arm's."""
    start, records = 0, dict[str, tuple[int, int]]()
    streaks: dict[str, list[int]] = {}
    for place, pull in enumerate(pulls):
        for arm in sorted(pull.arms):
            (right, wrong), streak = records.get(arm, (0, 0)), streaks.setdefault(arm, [])
            if pull.good:
                records[arm], streaks[arm] = (right + 1, wrong + len(streak)), []
                continue
            streak.append(place)
            chance = math.prod((wrong + 1 + n) / (right + wrong + 2 + n) for n in range(len(streak)))
            if right > wrong and chance < _IMPROBABLE:
                start, records, streaks = streak[0], {}, {}
    return pulls[start:]
