"""The data and layout of the page's charts: learning curves, and accuracy against cost."""

from dataclasses import dataclass
from math import ceil, cos, floor, hypot, log10, radians, sin
from statistics import fmean
from typing import Literal

from evomagentic.evals.records import Record
from evomagentic.evals.report.outcomes import WINDOW, by_place, graded, reward, success
from evomagentic.evals.report.results import ConditionResult

LEFT, RIGHT, TOP, BOTTOM = 48, 520, 14, 294
LABEL = 18
"""The most characters in a label."""
LETTER, LINE = 7.0, 14
"""A generous width of one character of a label, and a label's height."""

Box = tuple[float, float, float, float]
"""The x and y of the centre, then half the width and half the height."""


@dataclass(frozen=True)
class Curve:
    """A learning curve. Positions in the stream count from 0, and each value is the mean over the repeats."""

    length: int
    rewards: list[tuple[int, float, Record]]
    """The position, the mean reward, and the first graded run there."""
    rolling: list[tuple[int, float]]
    """The position, and the success rate of the last ten graded tasks up to it."""


def curve(records: list[Record]) -> Curve:
    places = by_place(records)
    scored = [(place, runs) for place, runs in enumerate(map(graded, places)) if runs]
    rates = [fmean(map(success, runs)) for _, runs in scored]
    return Curve(
        length=len(places),
        rewards=[(place, fmean(map(reward, runs)), runs[0]) for place, runs in scored],
        rolling=[(scored[end - 1][0], fmean(rates[end - WINDOW : end])) for end in range(WINDOW, len(scored) + 1)],
    )


@dataclass(frozen=True)
class Point:
    """One condition, in the chart's coordinates."""

    result: ConditionResult
    cost: float
    x: float
    y: float
    low: float
    high: float
    label: Box

    @property
    def leader(self) -> tuple[float, float]:
        """Where the line from the point to its label ends: the nearest spot on the label."""
        x, y, width, height = self.label
        return min(max(self.x, x - width), x + width), min(max(self.y, y - height), y + height)


@dataclass(frozen=True)
class Scatter:
    """Points, and the ticks of the cost axis as (x, text)."""

    points: list[Point]
    ticks: list[tuple[float, str]]
    logarithmic: bool


def short(name: str) -> str:
    """A name that fits in a chart. The end is kept because that is where import paths differ."""
    return name if len(name) <= LABEL else f"{name[:4]}…{name[5 - LABEL :]}"


def scatter(results: list[ConditionResult], unit: Literal["tokens", "usd"]) -> Scatter | None:
    """Lay out the chart of accuracy against cost. None if no condition has both, in this unit."""
    costs = [(result, getattr(result.costs.total, unit)) for result in results if not result.only_failures_graded]
    known = [(result, result.accuracy, cost) for result, cost in costs if result.accuracy and cost is not None]
    if not known or not (most := max(cost for *_, cost in known)):
        return None
    least = min(cost for *_, cost in known)
    logarithmic = least > 0 and most / least > 30
    ticks = _decades(least, most) if logarithmic else _steps(most)

    def across(cost: float) -> float:
        share = log10(cost / ticks[0]) / log10(ticks[-1] / ticks[0]) if logarithmic else cost / ticks[-1]
        return LEFT + share * (RIGHT - LEFT)

    marks = [(across(cost), _up(rate.value), _up(rate.low), _up(rate.high)) for _, rate, cost in known]
    taken: list[Box] = [(x, y, 6, 6) for x, y, _, _ in marks]
    whiskers: list[Box] = [(x, (low + high) / 2, 1, (low - high) / 2) for x, _, low, high in marks]
    points = []
    for (result, _, cost), (x, y, low, high) in zip(known, marks, strict=True):
        taken.append(_place(x, y, len(short(result.condition)) * LETTER / 2 + 2, taken, whiskers))
        points.append(Point(result, cost, x, y, low, high, taken[-1]))
    return Scatter(points, [(across(tick), _tick(tick, unit)) for tick in ticks], logarithmic)


def _up(rate: float) -> float:
    return BOTTOM - rate * (BOTTOM - TOP)


def _decades(least: float, most: float) -> list[float]:
    return [10.0**power for power in range(floor(log10(least)), ceil(log10(most)) + 1)]


def _steps(most: float) -> list[float]:
    decade = 10.0 ** floor(log10(most / 5))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor * 6 >= most * 1.1)
    return [step * index for index in range(ceil(most * 1.1 / step) + 1)]


def _tick(value: float, unit: str) -> str:
    if unit == "usd":
        return "$" + f"{value:,.8f}".rstrip("0").rstrip(".")
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def _place(x: float, y: float, half: float, taken: list[Box], whiskers: list[Box]) -> Box:
    """The nearest spot for a label that is inside the chart and clear of points and other labels."""

    def hits(box: Box, others: list[Box]) -> int:
        return sum(abs(box[0] - a) < box[2] + w and abs(box[1] - b) < box[3] + h for a, b, w, h in others)

    def penalty(box: Box) -> float:
        outside = not (LEFT <= box[0] - half <= RIGHT + 16 - 2 * half and TOP - 6 <= box[1] <= BOTTOM - 8)
        gap = hypot(max(abs(box[0] - x) - half, 0), box[1] - y)
        return 1000 * (outside + hits(box, taken)) + 30 * hits(box, whiskers) + round(gap)

    spots = [
        (x + cos(radians(angle)) * (gap + half), y + sin(radians(angle)) * (gap + LINE / 2), half, LINE / 2)
        for gap in range(8, 160, 12)
        for angle in range(0, 360, 15)
    ]
    return min(spots, key=penalty)
