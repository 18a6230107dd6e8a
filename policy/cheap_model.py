"""Learn from outcomes which requests a cheap model can take, while the loss of success stays within `max_error`.

A linear model ranks requests by how well the cheap model does on them, and the ranking is cut into bands. Within a
band, requests go to a model at random, so the two models' success rates there can be compared. The plan gives the cheap
model the best bands, as far down as the budget reaches. Uncertainty is counted as loss.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from evomagentic.backends.embeddings import Vectors
from evomagentic.policy.examples import CHEAP, DECISION, MAIN, Example, Examples, Model, Template, column

FEWEST_OUTCOMES = 20
"""The main model needs this many runs confirmed as good before the cheap model is tried."""

_MOST_OUTCOMES, _TRAFFIC_SAMPLE, _STALE_AFTER, _RECENT = 6000, 1000, 500, 100
_FOLDS, _PENALTY, _SHARED_DISCOUNT, _COUNTS_SCALE = 5, 30, 0.3, 0.15
_MOST_BANDS, _TRIALS_FACTOR = 10, 2
"""N bands need `2 * N**2` runs of the cheap model: 8 for two bands, 18 for three and 200 for ten."""
_MOST_CHEAP = 0.85
"""The cheap model's largest share of a band. The main model keeps the rest, as the control group."""
_MARGIN = 1.0
"""The loss is kept this many standard errors below the budget."""
_HOPELESS = 0.3
"""A band is skipped if the cheap model's failure rate there is confidently this far above the main model's."""

_SYMBOL = re.compile(r"[\d_]|[^\w\s]")

Mask = NDArray[np.bool_]


class Plan(BaseModel):
    """Which requests go to the cheap model."""

    template: Template = Template()
    weights: list[float] = []
    edges: list[float] = []
    """The scores at the boundaries between bands, in rising order."""
    chances: list[float] = [0]
    """For each band, from the worst, the chance that the cheap model gets a request."""

    def chance(self, text: str, vector: Vectors, messages: int) -> float:
        score = features([self.template.filling(text)], vector[None], [messages])[0] @ self.weights
        return self.chances[int(np.searchsorted(self.edges, score))]


class CheapState(BaseModel):
    """What is known about the cheap model for one agent, and when to plan again."""

    model: str = ""
    encoder: str = ""
    max_error: float = 0
    since: int | None = None
    """The log event at which the cheap model was replaced or got worse. Its earlier outcomes are ignored."""
    due_in: int = 0
    """How many more outcomes must arrive before the plan is made again."""
    outcomes: int = 0
    share: float = 0
    """The share of requests that the plan gives the cheap model."""
    loss: float = 0
    """The estimated fall in the share of requests that go well."""
    bound: float = 0
    """The loss plus its safety margin. This is the number that is kept within `max_error`."""
    stale: bool = False

    def obstacle(self) -> str:
        """Why the cheap model gets nothing, or an empty text."""
        if self.stale:
            return f"None of the last {_STALE_AFTER} runs has a confirmed outcome, so nothing goes to the cheap model."
        needs = f"The cheap model is tried once {FEWEST_OUTCOMES} runs of the main one are confirmed as good."
        return "" if self.share else needs


def features(texts: Sequence[str], vectors: Vectors, messages: Sequence[int]) -> Vectors:
    """Each request's embedding, then its length, its share of digits and symbols, and its conversation's length."""
    symbols = [len(_SYMBOL.findall(text)) / (len(text) + 1) for text in texts]
    counts = np.column_stack([np.log1p([len(text) for text in texts]), symbols, np.log1p(messages)])
    return np.hstack([vectors, counts], dtype=np.float32)


def study(examples: Examples, agent: str, outcomes: int, name: str, max_error: float, busy: Sequence[str]) -> None:
    """Make an agent's plan again, if enough outcomes have arrived or the settings have changed.

    Args:
        outcomes: How many outcomes have arrived since the last study.
        name: The name of the cheap model.
        busy: The jobs that a trained decision serves. They leave the cheap model no budget.
    """
    model = Model(examples, agent, agent, CheapState)
    state, mine = model.state, (column.agent == agent, column.taken_by != DECISION, column.job.not_in(busy))
    latest = examples.values(["event", "good"], _STALE_AFTER, *mine)
    state.stale = len(latest) == _STALE_AFTER and all(row.good is None for row in latest)
    if latest and state.model not in ("", name):
        state.since = latest[-1].event + 1
    state.due_in -= outcomes
    settings = name, examples.embedder.name, max_error
    lost = state.share and not model.weights_id
    if not lost and state.due_in > 0 and (state.model, state.encoder, state.max_error) == settings:
        return model.save()
    state.model, state.encoder, state.max_error = settings
    rows = examples.latest(_MOST_OUTCOMES, *mine, column.good.is_not(None))
    state.since = _changed_at(rows, state.since)
    rows = [row for row in rows if row.taken_by == MAIN or state.since is None or row.event >= state.since]
    state.outcomes, state.share = len(rows), 0
    state.due_in = FEWEST_OUTCOMES - sum(row.taken_by == MAIN and bool(row.good) for row in rows)
    if state.due_in > 0:
        return model.save()
    state.due_in = int(np.clip(sum(row.taken_by != MAIN for row in rows) // 4, FEWEST_OUTCOMES, _RECENT))
    plan = _planned(examples, rows, examples.latest(_TRAFFIC_SAMPLE, *mine), state)
    return model.save(plan.model_dump_json().encode())


def _changed_at(rows: Sequence[Example], since: int | None) -> int | None:
    """The event from which the cheap model's outcomes count. It moves up when the latest are far worse than before."""
    tried = [row for row in rows if row.taken_by != MAIN and (since is None or row.event >= since)]
    good = np.array([_went_well(row) for row in tried])
    for count in (count for count in (_RECENT // 4, _RECENT) if len(tried) >= 2 * count):
        spread = np.sqrt(max(good.var(), 0.02) * (1 / count + 1 / (len(good) - count)))
        if good[:-count].mean() - good[-count:].mean() > 4 * spread:
            return tried[-count].event
    return since


def _went_well(row: Example) -> bool:
    """Whether a run was confirmed as good. One that the main model had to finish counts as the cheap one's failure."""
    return bool(row.good) and row.taken_by in (MAIN, CHEAP)


def _planned(examples: Examples, rows: Sequence[Example], latest: Sequence[Example], state: CheapState) -> Plan:
    template, every = Template.of(latest), [*rows, *(row for row in latest if row.good is None)]
    texts = [template.filling(row.request) for row in every]
    seen = features(texts, examples.vectors(every, template), [row.messages for row in every])
    cheap, good = np.array([row.taken_by != MAIN for row in rows]), np.array([_went_well(row) for row in rows])
    weights, scores = ranked(seen, cheap, good)
    current = scores[[row.event >= latest[0].event for row in every]]
    bands = Bands.of(scores[: len(rows)], cheap, good, current, _least_gap(latest))
    chances = bands.chances(state.max_error)
    state.share, (state.loss, state.bound) = float(bands.sizes @ chances), bands.loss(chances)
    return Plan(template=template, weights=weights.tolist(), edges=bands.edges.tolist(), chances=chances.tolist())


def _least_gap(rows: Sequence[Example]) -> float:
    """A floor for the gap between the models' success rates, or -1 for no floor.

    An app that reports only successes gives no failures to count. The gap then shows as a smaller share of the cheap
    model's runs being confirmed.
    """
    main = [row.good is True for row in rows if row.taken_by == MAIN]
    cheap = [_went_well(row) for row in rows if row.taken_by != MAIN]
    if not any(main) or any(row.good is False for row in rows):
        return -1
    rate = sum(main) / len(main)
    return 1 - sum(cheap) / (rate * (len(cheap) + 1 / rate))


def ranked(seen: Vectors, cheap: Mask, good: Mask) -> tuple[Vectors, Vectors]:
    """Fit weights that score a request, and score each row of `seen`. Its first `len(good)` rows have outcomes.

    What is hard for one model is mostly hard for the other, so both models' outcomes train most of the weights. A row
    with an outcome is scored by cross-validation, with weights that were fitted without it.
    """
    from evomagentic.policy.fitting import ridge

    centred, count = seen - seen.mean(axis=0), len(good)
    scale = np.full(seen.shape[1], 1 / max(np.sqrt(np.square(centred[:, :-3]).sum(axis=1).mean()), 1e-3))
    scale[-3:] = _COUNTS_SCALE / np.maximum(centred[:, -3:].std(axis=0), 1e-3)
    x, arm = (centred * scale)[:count], cheap[:, None]
    # While the cheap model's outcomes are few, each has to count for more, or the main one's would drown them.
    own_part = np.clip(np.sqrt(200 / (1 + cheap.sum())), 0.5, 4)
    fits = ridge(np.hstack([x, own_part * x * arm, 10 * arm, 10 * ~arm]), good, _PENALTY, _FOLDS)
    shared, own = np.split(fits[:, :-2], 2, axis=1)
    weights = ((1 - _SHARED_DISCOUNT) * shared + own_part * own) * scale
    scores = centred @ weights[-1]
    scores[:count] = (centred[:count] * weights[np.arange(count) % _FOLDS]).sum(axis=1)
    return weights[-1], scores + seen.mean(axis=0) @ weights[-1]


@dataclass(frozen=True)
class Bands:
    """For each band, from the worst: its share of requests, and how much more often the cheap model fails there."""

    edges: Vectors
    sizes: NDArray[np.float64]
    gaps: Vectors
    variances: Vectors

    @classmethod
    def of(cls, scores: Vectors, cheap: Mask, good: Mask, current: Vectors, least_gap: float = -1) -> "Bands":
        """Cut the scores of the `current` traffic into equal bands, and estimate each gap from runs with outcomes."""
        count = int(np.clip(np.sqrt(cheap.sum() / _TRIALS_FACTOR), 1, _MOST_BANDS))
        edges = np.quantile(current, np.arange(1, count) / count)
        band = np.searchsorted(edges, scores)
        runs, well = (
            np.array([np.bincount(band[arm & kept], minlength=count) for arm in (~cheap, cheap)])
            for kept in (np.True_, good)
        )
        # A cautious prior: each band starts with half a run that the main model gets right and the cheap one wrong.
        rates, smoothed = (well + np.array([[0.5], [0]])) / (runs + 0.5), (well + 1) / (runs + 2)
        # Where mostly complaints are recorded, both rates are near 0 and would hide the gap.
        scale = min(1, 2 * good[~cheap].mean())
        gaps = np.maximum((rates[0] - rates[1]) / scale, least_gap)
        variances = (smoothed * (1 - smoothed) / (runs + 1)).sum(axis=0) / scale**2
        return cls(edges, np.bincount(np.searchsorted(edges, current), minlength=count) / len(current), gaps, variances)

    def loss(self, chances: Vectors) -> tuple[float, float]:
        """The estimated loss with these chances, and that loss with its margin."""
        shares = self.sizes * chances
        loss = shares @ self.gaps
        return float(loss), float(min(loss + _MARGIN * np.sqrt(np.square(shares) @ self.variances), shares.sum()))

    def chances(self, max_error: float) -> Vectors:
        """The cheap model's share of each band, filled from the best band until the budget is spent.

        Every band gets a small share, in case the ranking is wrong.
        """
        count, least = len(self.gaps), max_error / 3
        hopeless = self.gaps - 2 * np.sqrt(self.variances) > _HOPELESS
        depths = np.linspace(0, count, 200 * count + 1)[:, None] - np.arange(count)[::-1]
        options = least + (_MOST_CHEAP - least) * np.clip(depths, 0, 1) * ~hopeless
        return np.asarray(next(one for one in options[::-1] if self.loss(one)[1] <= max_error), dtype=np.float32)
