"""Estimate a share, such as that of model calls saved, with its 95% interval."""

import math
from collections.abc import Sequence

from pydantic import BaseModel


class Share(BaseModel, frozen=True):
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low * 100:.0f} to {self.high:.0%})"


def ratio(parts: Sequence[float], wholes: Sequence[float]) -> Share:
    """The sum of the parts as a share of the sum of the wholes, where each pair is one independent sample.

    The interval is the delta method's, with Student's t.
    Few samples can all agree by chance, so it is never narrower than if one more had gone the other way.
    """
    from scipy.special import stdtrit

    count, whole = len(parts), sum(wholes) or 1
    value = sum(parts) / whole
    squares = sum((part - value * own) ** 2 for part, own in zip(parts, wholes, strict=True))
    squares = max(
        squares,
        (max(value, 1 - value) * whole / count) ** 2 if 0 in (value, 1 - value) else (value * whole / count) ** 2,
    )
    margin = float(stdtrit(max(count - 1, 1), 0.975)) * math.sqrt(squares * count / max(count - 1, 1)) / whole
    return Share(value=value, low=max(value - margin, 0 if min(parts) >= 0 else -math.inf), high=min(value + margin, 1))
