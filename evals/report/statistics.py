"""Intervals and tests. A cluster holds the runs of one task, which are not independent evidence."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from math import sqrt

from pydantic import BaseModel

ALPHA = 0.05
Z = 1.959963984540054
POWER = 0.8
CHANCE_LOSS = 0.05
"""The least share of tasks that even a better condition is assumed to lose."""

Clusters = Sequence[Sequence[int]]


class Estimate(BaseModel, frozen=True):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


class Trend(Estimate, frozen=True):
    """The change in the success rate from the first task to the last, along a straight line."""

    start: float
    """The line's height at the first task."""


def proportion(clusters: Clusters) -> Estimate:
    """Wilson's interval for outcomes of 0 or 1, at the effective sample size."""
    outcomes = [outcome for cluster in clusters for outcome in cluster]
    rate, size = sum(outcomes) / len(outcomes), effective_size(clusters)
    centre = (rate * size + Z**2 / 2) / (size + Z**2)
    half = Z * sqrt(size * rate * (1 - rate) + Z**2 / 4) / (size + Z**2)
    return Estimate(value=rate, low=0.0 if rate == 0 else centre - half, high=1.0 if rate == 1 else centre + half)


def paired_difference(clusters: Clusters) -> Estimate:
    """Tango's score interval for paired differences of -1, 0 or 1, at the effective sample size."""
    counts = Counter(change for cluster in clusters for change in cluster)
    won, lost, size = counts[1] / counts.total(), counts[-1] / counts.total(), effective_size(clusters)
    value = won - lost

    def plausible(delta: float) -> bool:
        # The likeliest share of losses, were `delta` the true difference, is the root of a quadratic.
        linear = won + lost - (2 - value) * delta
        loss = (linear + sqrt(max(linear**2 + 8 * lost * delta * (1 - delta), 0))) / 4
        return size * (value - delta) ** 2 <= Z**2 * (2 * loss + delta * (1 - delta))

    return Estimate(value=value, low=_bisect(plausible, value, -1.0), high=_bisect(plausible, value, 1.0))


def effective_size(clusters: Clusters) -> float:
    """How many independent runs would carry as much evidence: all of them when no task recurs."""
    runs = sum(map(len, clusters))
    mean = sum(map(sum, clusters)) / runs
    typical = sum(len(cluster) ** 2 for cluster in clusters) / runs
    between = sum((sum(cluster) - mean * len(cluster)) ** 2 for cluster in clusters)
    overall = sum((outcome - mean) ** 2 for cluster in clusters for outcome in cluster)
    # One imagined task whose runs all agree is added, so that thin data errs towards counting each task once.
    design_effect = (between + typical**2) / (overall + typical)
    return max(runs / max(design_effect, 1.0), runs / typical)


def exact_p(clusters: Clusters) -> float:
    """The two-sided test that flips the sign of each task's net difference: McNemar's when no task recurs."""
    import numpy as np
    from scipy.stats import binom

    nets = [sum(cluster) for cluster in clusters]
    chances = np.ones(1)
    for step, tasks in Counter(abs(net) for net in nets if net).items():
        spaced = np.zeros(step * tasks + 1)
        spaced[::step] = binom.pmf(range(tasks + 1), tasks, 0.5)
        chances = np.convolve(chances, spaced)
    smaller = min(sum(net for net in nets if net > 0), sum(-net for net in nets if net < 0))
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false finding among them stays at the stated level."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted


@cache
def detectable_difference(tasks: int, loss: float = CHANCE_LOSS) -> float | None:
    """The net gain that one exact McNemar test finds 4 times in 5 when a share `loss` of tasks is lost, if any."""
    from scipy.stats import binom

    disagreements = range(tasks + 1)
    most_losses = binom.ppf(ALPHA / 2, disagreements, 0.5) - 1

    def detected(gain: float) -> bool:
        share = min(gain + 2 * loss, 1.0)
        rejections = binom.cdf(most_losses, disagreements, loss / share)
        return bool(binom.pmf(disagreements, tasks, share) @ rejections >= POWER)

    largest = 1 - 2 * loss
    return _bisect(detected, largest, 0.0, halvings=12) if detected(largest) else None


def trend(clusters: Sequence[Sequence[tuple[float, int]]]) -> Trend | None:
    """The least-squares line through (place from 0 to 1, outcome), or None when the points define no line."""
    from scipy.stats import t

    points = [point for cluster in clusters for point in cluster]
    if len(clusters) < 3 or len({place for place, _ in points}) < 3:
        return None
    middle = sum(place for place, _ in points) / len(points)
    rate = sum(outcome for _, outcome in points) / len(points)
    spread = sum((place - middle) ** 2 for place, _ in points)
    slope = sum((place - middle) * outcome for place, outcome in points) / spread
    start = rate - slope * middle
    pulls = [sum((x - middle) * (y - start - slope * x) for x, y in cluster) for cluster in clusters]
    robust = sum(pull**2 for pull in pulls) / spread**2 * len(clusters) / (len(clusters) - 2)
    # Residuals understate the noise of a short stream, and a flawless one has none: binomial noise is the floor.
    smoothed = (rate * len(clusters) + 1) / (len(clusters) + 2)
    alike = _correlation([[outcome for _, outcome in cluster] for cluster in clusters])
    joint = sum(sum(place - middle for place, _ in cluster) ** 2 for cluster in clusters)
    variance = max(robust, smoothed * (1 - smoothed) * ((1 - alike) * spread + alike * joint) / spread**2)
    half = float(t.ppf(1 - ALPHA / 2, len(clusters) - 2)) * sqrt(variance)
    return Trend(value=slope, low=slope - half, high=slope + half, start=start)


def _correlation(clusters: Clusters) -> float:
    """How alike the runs of one task are, from 0 to 1."""
    runs = sum(map(len, clusters))
    siblings = sum(len(cluster) * (len(cluster) - 1) for cluster in clusters) / runs
    return (runs / effective_size(clusters) - 1) / siblings if siblings else 0.0


def _bisect(holds: Callable[[float], bool], inside: float, outside: float, halvings: int = 60) -> float:
    """Bisect for the last point on the way from `inside` to `outside` where `holds` is true."""
    for _ in range(halvings):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
