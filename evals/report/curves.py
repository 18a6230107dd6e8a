"""The points of the chart that follows one condition along the stream."""

from dataclasses import dataclass
from statistics import fmean

from evomagentic.evals.records import Record
from evomagentic.evals.report.outcomes import WINDOW, by_place, graded, reward, success


@dataclass(frozen=True)
class Curve:
    """Places count from 0. With repeats, each value is the mean over the repeats at that place."""

    length: int
    rewards: list[tuple[int, float, Record]]
    """Place, reward and the first graded run there."""
    rolling: list[tuple[int, float]]
    """Place, and the success rate of the last ten graded tasks up to it."""


def curve(records: list[Record]) -> Curve:
    places = by_place(records)
    scored = [(place, runs) for place, runs in enumerate(map(graded, places)) if runs]
    rates = [fmean(map(success, runs)) for _, runs in scored]
    return Curve(
        length=len(places),
        rewards=[(place, fmean(map(reward, runs)), runs[0]) for place, runs in scored],
        rolling=[(scored[end - 1][0], fmean(rates[end - WINDOW : end])) for end in range(WINDOW, len(scored) + 1)],
    )
