"""For a benchmark whose episodes unlock achievements: how often each was unlocked, and one score for them all."""

import math
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from evomagentic.evals.records import Record


class Achievements(BaseModel):
    """One condition's episodes."""

    condition: str
    episodes: int
    rates: dict[str, float]
    """The share of episodes in which each achievement was unlocked."""
    score: float
    """From 0 to 100: the geometric mean of the rates in per cent, each plus 1, less 1. Rare achievements count most."""


def achievements(records: Sequence[Record]) -> Achievements | None:
    """Of one condition's records. None unless their benchmark has achievements."""
    if not (records and records[0].achievements):
        return None
    rates = {name: fmean(record.achievements[name] for record in records) for name in records[0].achievements}
    score = math.expm1(fmean(math.log1p(100 * rate) for rate in rates.values()))
    return Achievements(condition=records[0].condition, episodes=len(records), rates=rates, score=score)
