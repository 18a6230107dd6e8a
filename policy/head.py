"""The head, a classifier that picks an answer from a request's embedding, and the threshold that bounds its error.

The head is kernel ridge regression: each answer's score is a weighted sum of the request's similarities to the
examples. It takes a request if the best score leads the next by the threshold, and the request is close to some
example.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel

from evomagentic.backends.embeddings import Vectors
from evomagentic.policy.examples import Template

_SHARPNESS, _SHARPEST, _PENALTY = 1.4, 50, 0.1
_OUTLIER_SHARE = 0.03
"""`Head.closest` is set so that this share of ordinary requests is declined as unlike any example."""
_LEAST_TAKEN = 0.1
_RISK = 0.05


class Budget(BaseModel, frozen=True):
    """How a head performs at one `max_error`, measured on later runs that it was not trained on."""

    max_error: float
    threshold: float | None = None
    """The lead that an answer needs to be served. None if no threshold keeps the error within `max_error`."""
    taken: int = 0
    of: int = 0
    wrong: int = 0
    bound: float = 1
    """The 95% upper bound of the share of all requests that it answers wrongly."""
    possible: int = 0
    """How many runs it would take if only the observed error, and not its bound, had to be within `max_error`."""
    needs: int = 0
    """The fewest further runs with which the head could be certified."""


@dataclass(frozen=True)
class Head:
    answers: Sequence[str]
    """The closed set. One more column of the weights stands for any other answer."""
    template: Template
    vectors: Vectors
    weights: Vectors
    sharpness: float
    closest: float = -1
    """The least similarity to its nearest example that a request may have."""
    longest: int = 0

    @classmethod
    def fitted(
        cls, answers: Sequence[str], template: Template, vectors: Vectors, given: Sequence[str | None]
    ) -> "Head":
        from evomagentic.policy.fitting import kernel_ridge

        # Encoders differ in how alike they find unrelated texts, so the kernel is scaled by the mean distance.
        sharpness = _SHARPNESS / max(1 - float(np.square(vectors.mean(axis=0)).sum()), _SHARPNESS / _SHARPEST)
        places = {answer: place for place, answer in enumerate(answers)}
        labels = [places.get(answer or "", len(answers)) for answer in given]
        weights = kernel_ridge(vectors, labels, len(answers) + 1, sharpness, _PENALTY)
        return cls(answers, template, vectors, weights, sharpness)

    def _scores(self, vectors: Vectors) -> tuple[list[str | None], Vectors, Vectors]:
        """For each request: the best answer, its lead, and the similarity of the nearest example."""
        similarity = vectors @ self.vectors.T
        scores = np.exp(self.sharpness * (similarity - 1)) @ self.weights
        best, options = np.sort(scores, axis=1), [*self.answers, None]
        return [options[n] for n in scores.argmax(axis=1)], best[:, -1] - best[:, -2], similarity.max(axis=1)

    def decide(self, texts: Sequence[str], vectors: Vectors) -> tuple[list[str | None], Vectors]:
        """Each request's answer and its lead: 0 if the answer is outside the set, and -1 for an unfamiliar request."""
        answers, leads, nearest = self._scores(vectors)
        usual = np.array([self.template.fits(text) and len(text) <= self.longest for text in texts])
        leads = np.where([answer is not None for answer in answers], leads, 0)
        return answers, np.where(usual & (nearest >= self.closest), leads, -1)

    def limited_to(self, texts: Sequence[str], vectors: Vectors, given: Sequence[str | None]) -> "Head":
        """Set the limits on a request's similarity and length, from held-out requests."""
        answers, _, nearest = self._scores(vectors)
        right = [near for near, ours, theirs in zip(nearest, answers, given, strict=True) if ours and ours == theirs]
        closest = float(np.quantile(right, _OUTLIER_SHARE)) if right else 1
        return replace(self, closest=closest, longest=2 * max(map(len, texts)))

    def saved(self) -> bytes:
        arrays: dict[str, NDArray[Any]] = {"vectors": self.vectors.astype(np.float16), "weights": self.weights}
        rest = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in arrays}
        return safetensors.numpy.save({**arrays, "rest": np.frombuffer(json.dumps(rest).encode(), np.uint8)})

    @classmethod
    def loaded(cls, saved: bytes) -> "Head":
        arrays = safetensors.numpy.load(saved)
        rest = json.loads(arrays["rest"].tobytes())
        rest["template"] = Template(*rest["template"])
        return cls(vectors=arrays["vectors"].astype(np.float32), weights=arrays["weights"], **rest)


def fewest_trials(max_error: float) -> int:
    """How many runs without an error bound the error at `max_error`: 149 for 2%."""
    return math.ceil(math.log(_RISK) / math.log1p(-max_error))


def certified(leads: Vectors, wrong: NDArray[np.bool_], max_error: float) -> Budget:
    """Choose the lowest threshold at which the 95% upper bound of the error, among all requests, is within the budget.

    Lowering the threshold only adds errors, so trying every threshold does not weaken the bound. The errors seen
    must also be within the budget as a share of the requests taken, so that taking few excuses nothing.
    """
    from scipy.special import betaincinv

    order, total = np.argsort(-leads, kind="stable"), len(leads)
    leads, errors, taken = leads[order], np.cumsum(wrong[order]), np.arange(1, total + 1)
    bounds = betaincinv(errors + 1, np.maximum(total - errors, 1e-9), 1 - _RISK)
    separable = (leads > 0) & (leads > np.append(leads[1:], -np.inf))
    possible = separable & (errors <= max_error * taken) & (taken >= _LEAST_TAKEN * total)
    budget = Budget(max_error=max_error, of=total, possible=int(taken[possible].max(initial=0)))
    if not (allowed := np.flatnonzero(possible & (bounds <= max_error))).size:
        return budget.model_copy(update={"needs": 2 * max(fewest_trials(max_error) - total, 0)})
    last = allowed[-1]
    found = {"threshold": leads[last], "taken": taken[last], "wrong": errors[last], "bound": bounds[last]}
    return budget.model_copy(update={name: value.item() for name, value in found.items()})
