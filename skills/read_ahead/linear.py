"""Logistic regression over named features. The names are hashed, so the weights hold no text."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from operator import mul
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Vector = NDArray[np.float64]

Features = dict[str, float]
Weights = dict[int, float]

WORD = "\x1f"
"""In a feature's name, what follows this mark is a word from a conversation."""

_STEPS, _MEMORY, _SMALLEST = 40, 8, 0.005


class Example(NamedTuple):
    own: Features
    shared: Features
    """Features that all the examples of a step have. They share one object, so its score is computed once."""
    labels: tuple[bool, ...]
    owner: int
    """The person that the example came from. A feature that only one person has gets no weight."""


@lru_cache(maxsize=50_000)
def digest(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def is_common(name: str, common: Collection[str]) -> bool:
    return WORD not in name or name.partition(WORD)[2] in common


def score(weights: Mapping[int, float], features: Features) -> float:
    return float(sum(map(mul, map(weights.get, map(digest, features), repeat(0.0)), features.values())))


def probability(logit: float) -> float:
    return 1 / (1 + math.exp(min(-logit, 50)))


def fit(examples: Sequence[Example], label: int, common: Collection[str], penalty: float) -> Weights:
    """Fit weights to the label at index `label`, with an L2 penalty. Words that are not in `common` get none."""
    if not examples:
        return {}
    groups = {id(example.shared): example for example in examples}
    places = {key: place for place, key in enumerate(groups, len(examples))}
    group = np.array([places[id(example.shared)] for example in examples])
    rows = [*(example.own for example in examples), *(example.shared for example in groups.values())]
    columns: dict[str, int] = defaultdict(lambda: len(columns))
    column = np.fromiter((columns[name] for features in rows for name in features), np.intp)
    value = np.fromiter((value for features in rows for value in features.values()), float)
    row = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    owner, an_owner = np.array([one.owner for one in (*examples, *groups.values())])[row], np.zeros(len(columns), int)
    an_owner[column] = owner
    several = np.bincount(column, owner != an_owner[column], len(columns)) > 0
    kept = (several & np.array([is_common(name, common) for name in columns], bool))[column]
    row, column, value = row[kept], column[kept], value[kept]
    labels = np.array([example.labels[label] for example in examples], float)

    def by_column(amounts: "Vector", values: "Vector") -> "Vector":
        by_row = np.bincount(group, amounts, len(rows)).astype(float)
        by_row[: len(examples)] = amounts
        return np.bincount(column, values * by_row[row], len(columns)).astype(float)

    def loss(weights: "Vector") -> tuple[float, "Vector"]:
        sums = np.bincount(row, value * weights[column], len(rows))
        logits = sums[: len(examples)] + sums[group]
        total = np.sum(np.logaddexp(0, logits) - labels * logits) + penalty * weights @ weights / 2
        return float(total), by_column((1 + np.tanh(logits / 2)) / 2 - labels, value) + penalty * weights

    found = _minimum(loss, 1 / (by_column(np.full(len(examples), 1 / 16), value**2) + penalty)).tolist()
    return {digest(name): round(one, 3) for name, one in zip(columns, found, strict=True) if abs(one) > _SMALLEST}


def _minimum(loss: Callable[["Vector"], tuple[float, "Vector"]], scale: "Vector") -> "Vector":
    """Minimise a convex loss by L-BFGS. SciPy's would add most of a second of imports to every app's process."""
    point, past = np.zeros(len(scale)), list[tuple["Vector", "Vector"]]()
    height, slope = loss(point)
    for _ in range(_STEPS):
        step, shares = slope.copy(), []
        for moved, turned in reversed(past):
            shares.append(moved @ step / (moved @ turned))
            step -= shares[-1] * turned
        step *= scale * (past[-1][0] @ past[-1][1] / (past[-1][1] @ (scale * past[-1][1])) if past else 0.1)
        for (moved, turned), share in zip(past, reversed(shares), strict=True):
            step += moved * (share - turned @ step / (moved @ turned))
        while (after := loss(point - step))[0] > height and abs(step).max() > 1e-6:
            step /= 2
        if height - after[0] < 1e-5 * height:
            break
        past = [*past[1 - _MEMORY :], (-step, after[1] - slope)]
        point, (height, slope) = point - step, after
    return point
