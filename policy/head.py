"""The network that scores actions. Its last layer has a row for each action's name, so agents can come and go.

It is two hidden layers in NumPy, with their gradients written out, so that a plain install needs no PyTorch.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evomagentic.core.ledgers import BUILT_IN_AGENTS
from evomagentic.policy.observation import FOLLOW

Array = NDArray[np.float32]

_HIDDEN = (640, 256)
_LEAD = 2.5
"""What following starts with over any other action: about 92 to 8."""


class PolicyNetwork:
    """It has a generator of its own, and leaves the host program's random numbers alone."""

    def __init__(self, inputs: int, seed: int) -> None:
        generator = np.random.default_rng(seed)
        self.weights: dict[str, Array] = {}
        for layer, (before, after) in enumerate(itertools.pairwise((inputs, *_HIDDEN))):
            values = generator.standard_normal((after, before), dtype=np.float32)
            self.weights[f"layer/{layer}/weight"] = values / np.float32(before**0.5)
            self.weights[f"layer/{layer}/bias"] = np.zeros(after, dtype=np.float32)
        self.add([FOLLOW, *BUILT_IN_AGENTS])

    @property
    def actions(self) -> list[str]:
        return [name.removeprefix("action/") for name in self.weights if name.startswith("action/")]

    def add(self, actions: Sequence[str]) -> None:
        """Give each new action a row of zeros, which has no opinion."""
        for name in actions:
            self.weights.setdefault(f"action/{name}", _blank())

    def forward(self, features: Array, actions: Sequence[str]) -> tuple[Array, list[Array]]:
        """How far each action's score has moved from its start, for a batch of states; and what each layer read."""
        layers = [features]
        for layer in range(len(_HIDDEN)):
            weight, bias = self.weights[f"layer/{layer}/weight"], self.weights[f"layer/{layer}/bias"]
            layers.append(np.maximum(layers[-1] @ weight.T + bias, 0))
        rows = self._rows(actions)
        return layers[-1] @ rows[:, :-1].T + rows[:, -1], layers

    def backward(self, gradient: Array, layers: list[Array], actions: Sequence[str]) -> dict[str, Array]:
        """A loss's gradient for each weight, from its gradient for the scores that `forward` gave."""
        of_rows = np.column_stack([gradient.T @ layers[-1], gradient.sum(axis=0)])
        gradients = {f"action/{name}": row for name, row in zip(actions, of_rows, strict=True)}
        above = self._rows(actions)[:, :-1]
        for layer in reversed(range(len(_HIDDEN))):
            gradient = (gradient @ above) * (layers[layer + 1] > 0)
            gradients[f"layer/{layer}/weight"] = gradient.T @ layers[layer]
            gradients[f"layer/{layer}/bias"] = gradient.sum(axis=0)
            above = self.weights[f"layer/{layer}/weight"]
        return gradients

    def _rows(self, actions: Sequence[str]) -> Array:
        return np.stack([self.weights.get(f"action/{name}", _blank()) for name in actions])


def probabilities(scores: Array, actions: Sequence[str], offered: NDArray[np.bool_]) -> Array:
    """Each action's probability, among those that are offered in its state."""
    logits = np.where(offered, scores + [_LEAD * (name == FOLLOW) for name in actions], -np.inf)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), dtype=np.float32)


def _blank() -> Array:
    return np.zeros(_HIDDEN[-1] + 1, dtype=np.float32)


def parameter_count(inputs: int, actions: int) -> int:
    return sum((before + 1) * after for before, after in itertools.pairwise((inputs, *_HIDDEN, actions)))
