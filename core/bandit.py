"""A cautious bandit: it keeps to a default until another arm is shown to be better, and explores where that may pay."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from statistics import NormalDist

SURE = 0.95
"""How likely it has to be that an arm is better, before it is relied on."""

_FEWEST_PULLS = 3
_FEWEST_FAILURES = 2
_UNTRIED_MEAN, _UNTRIED_VARIANCE = 0.2, 0.25
"""The prior: every arm starts with one imaginary pull, which has this mean and variance."""
_CAUTION = 5
_FADING = 0.96
_BROKEN = 0.15
"""The success rate that change detection assumes for an arm that has stopped working."""
_IMPROBABLE = 0.001


@dataclass(frozen=True)
class Pull:
    """A confirmed outcome, and every arm that would have led to it."""

    arms: frozenset[str]
    reward: float
    good: bool


@dataclass(frozen=True)
class ArmEstimate:
    pulls: int
    right: int
    mean: float
    variance: float
    """The variance of the mean."""

    @classmethod
    def of(cls, pulls: Sequence[Pull]) -> "ArmEstimate":
        """Estimate an arm's mean reward, with older pulls discounted exponentially."""
        weighted = [(_FADING**age, pull.reward) for age, pull in enumerate(reversed(pulls))]
        total = 1 + sum(weight for weight, _ in weighted)
        mean = (_UNTRIED_MEAN + sum(weight * reward for weight, reward in weighted)) / total
        spread = (_UNTRIED_VARIANCE + sum(weight * (reward - mean) ** 2 for weight, reward in weighted)) / total
        return cls(len(pulls), sum(pull.good for pull in pulls), mean, spread / total)

    def __str__(self) -> str:
        return f"{self.right} of {self.pulls} right"


class Bandit:
    """Estimates for `arms`, in order of preference with the default first, from `pulls`, which are oldest first."""

    def __init__(self, arms: Sequence[str], pulls: Sequence[Pull]) -> None:
        self.arms = arms
        self.default = arms[0]
        self._pulls = _since_the_last_change(pulls)
        self.estimates = {arm: ArmEstimate.of([pull for pull in self._pulls if arm in pull.arms]) for arm in arms}

    def chance(self, arm: str, other: str) -> float:
        """The probability that one arm's mean reward is above another's."""
        a, b = self.estimates[arm], self.estimates[other]
        return NormalDist().cdf((a.mean - b.mean) / math.sqrt(a.variance + b.variance))

    def beats(self, arm: str, other: str) -> bool:
        tried = min(self.estimates[arm].pulls, self.estimates[other].pulls) >= _FEWEST_PULLS
        return tried and self.chance(arm, other) >= SURE

    def leader(self) -> str:
        """The greedy choice: the default, unless another arm has been shown to beat it."""
        leader = self.default
        for arm in self.arms[1:]:
            leader = arm if self.beats(arm, self.default) and self.beats(arm, leader) else leader
        return leader

    def odds(self, leader: str, budget: float, favour: Callable[[str], float] | None = None) -> dict[str, float]:
        """The probability of choosing each arm. The others share at most `budget`, and only once the leader fails."""
        lead = self.estimates[leader]
        if not budget or lead.pulls - lead.right < _FEWEST_FAILURES:
            return {leader: 1.0}
        others = [arm for arm in self.arms if self._differs(arm, leader)]
        hope = max((2 * self.chance(arm, leader) for arm in others), default=0)
        # Where the leader mostly fails a trial costs little, so an arm is not written off for a few unlucky ones.
        need = (lead.pulls - lead.right) / (lead.pulls + 1)
        if not others or (share := budget * min(max(hope, need), 1) ** _CAUTION) < _IMPROBABLE:
            return {leader: 1.0}
        weights = {arm: (self._gain(arm, leader) + _IMPROBABLE) ** 2 * (favour(arm) if favour else 1) for arm in others}
        return {leader: 1 - share} | {arm: share * weight / sum(weights.values()) for arm, weight in weights.items()}

    def _gain(self, arm: str, leader: str) -> float:
        """The expected improvement, which favours an arm that little is known of."""
        a, b, normal = self.estimates[arm], self.estimates[leader], NormalDist()
        spread = math.sqrt(a.variance + b.variance)
        return max((a.mean - b.mean) * self.chance(arm, leader) + spread * normal.pdf((a.mean - b.mean) / spread), 0)

    def _differs(self, arm: str, other: str) -> bool:
        """Whether any pull tells two arms apart. Arms that always led to the same run are not worth comparing."""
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
    """Draw an arm by its odds. The same seed gives the same arm, in any process."""
    return Random(repr(seed)).choices(list(odds), list(odds.values()))[0]


def _since_the_last_change(pulls: Sequence[Pull]) -> Sequence[Pull]:
    """Drop all pulls before the latest change point: a streak of failures that an arm's record cannot explain.

    The test is Page's CUSUM, on the likelihood of an arm's latest results if it is broken, against its earlier rate.
    """
    start, records, suspect = 0, dict[str, Counter[bool]](), dict[str, list[int]]()
    for place, pull in enumerate(pulls):
        for arm in sorted(pull.arms):
            record, latest = records.setdefault(arm, Counter()), suspect.setdefault(arm, [])
            latest.append(place)
            rate = (record[True] + 1) / (record.total() + 2)
            odds = math.prod(_BROKEN / rate if pulls[n].good else (1 - _BROKEN) / (1 - rate) for n in latest)
            if odds <= 1 or rate <= 0.5:
                record.update(pulls[n].good for n in latest)
                latest.clear()
            elif odds > 1 / _IMPROBABLE:
                start, records, suspect = latest[0], {}, {}
    return pulls[start:]
