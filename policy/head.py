"""The network that scores actions. Its last layer has a row for each action's name, so agents can come and go."""

import itertools
from collections.abc import Sequence

import torch
from torch.nn import Parameter, functional

from evomagentic.core.ledgers import BUILT_IN_AGENTS
from evomagentic.policy.observation import FOLLOW

_HIDDEN = (640, 256)
_LEAD = 2.5
"""What following starts with over any other action: about 92 to 8."""


class Head:
    """It has a generator of its own, and leaves the host program's random numbers alone."""

    def __init__(self, inputs: int, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        self.weights: dict[str, Parameter] = {}
        for layer, (before, after) in enumerate(itertools.pairwise((inputs, *_HIDDEN))):
            values = torch.randn(after, before, generator=generator, dtype=torch.float32) / before**0.5
            self.weights[f"layer/{layer}/weight"] = Parameter(values)
            self.weights[f"layer/{layer}/bias"] = Parameter(torch.zeros(after, dtype=torch.float32))
        self.add([FOLLOW, *BUILT_IN_AGENTS])

    @property
    def actions(self) -> list[str]:
        return [name.removeprefix("action/") for name in self.weights if name.startswith("action/")]

    def add(self, actions: Sequence[str]) -> list[Parameter]:
        """Give the rows that are new. A row of zeros has no opinion."""
        rows = {f"action/{name}": _blank() for name in actions if f"action/{name}" not in self.weights}
        self.weights |= rows
        return list(rows.values())

    def leanings(self, features: torch.Tensor, actions: Sequence[str]) -> torch.Tensor:
        """How far each action's score has moved from where it started, for a batch of states."""
        for layer in range(len(_HIDDEN)):
            weight, bias = self.weights[f"layer/{layer}/weight"], self.weights[f"layer/{layer}/bias"]
            features = functional.relu(functional.linear(features, weight, bias))
        rows = torch.stack([self.weights.get(f"action/{name}", _blank()) for name in actions])
        return functional.linear(features, rows[:, :-1], rows[:, -1])


def log_odds(leanings: torch.Tensor, actions: Sequence[str], masks: Sequence[Sequence[str]]) -> torch.Tensor:
    """The logarithm of each action's probability, among those of its state's mask."""
    start = torch.tensor([_LEAD * (name == FOLLOW) for name in actions])
    barred = torch.tensor([[name not in mask for name in actions] for mask in masks])
    return functional.log_softmax((leanings + start).masked_fill(barred, -torch.inf), dim=1)


def _blank() -> Parameter:
    return Parameter(torch.zeros(_HIDDEN[-1] + 1, dtype=torch.float32))


def parameter_count(inputs: int, actions: int) -> int:
    return sum((before + 1) * after for before, after in itertools.pairwise((inputs, *_HIDDEN, actions)))
