"""The network that scores the team's agents, and REINFORCE with a moving baseline: one update for each confirmed run.

It has two hidden layers. Its last layer has a row for each action's name, so agents can come and go.
"""

import itertools
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import safetensors.numpy

from evomagentic.backends.embeddings import Vectors
from evomagentic.core.ledgers import BUILT_IN_AGENTS
from evomagentic.core.settings import Rule
from evomagentic.policy.observation import COUNTERS, FOLLOW

REPLAYED = 300
"""How many of the latest runs replay draws on."""

_HIDDEN = (640, 256)
_LAYERS = [f"layer/{layer}/{part}" for layer in range(len(_HIDDEN)) for part in ("weight", "bias")]
_FOLLOW_BIAS = 2.5
"""Added to the score of following the manager, so that it starts at about 92 to 8 over any other action."""
_SMOOTHING = 0.1
_REPLAYED_PER_ROUTING, _REPLAYED_OF_OTHER_TYPES = 6, 12


@dataclass(frozen=True)
class Decision:
    features: Vectors
    mask: tuple[str, ...]
    action: str
    probability: float
    """The probability that the action had when it was chosen."""


@dataclass(frozen=True)
class TrainingExample:
    """A confirmed run's reward, and the decisions that were made in it."""

    type: str
    reward: float
    cost_weight: float
    decisions: tuple[Decision, ...]


def parameter_count(inputs: int, actions: int) -> int:
    return sum((before + 1) * after for before, after in itertools.pairwise((inputs, *_HIDDEN, actions)))


class Reinforce:
    """The network and its training state.

    The `guarded` rule keeps a baseline for each task type, centres the inputs and replays earlier runs. The `plain`
    rule is textbook REINFORCE, with none of these.
    """

    def __init__(self, inputs: int, rule: Rule, seed: int) -> None:
        self.rule = rule
        self.updates = 0
        self.baseline = 0.0
        self.baselines: dict[str, float] = {}
        self.cost_weight = 0.0
        self.history: deque[TrainingExample] = deque(maxlen=REPLAYED)
        self.weights: dict[str, Vectors] = {}
        generator = np.random.default_rng(seed)  # The host program's random numbers are left alone.
        for layer, (before, after) in enumerate(itertools.pairwise((inputs, *_HIDDEN))):
            values = generator.standard_normal((after, before), dtype=np.float32)
            self.weights[f"layer/{layer}/weight"] = values / np.float32(before**0.5)
            self.weights[f"layer/{layer}/bias"] = np.zeros(after, dtype=np.float32)
        self._add([FOLLOW, *BUILT_IN_AGENTS])
        self._centre = np.zeros(inputs, dtype=np.float32)
        self._moments: dict[str, Vectors] = {}
        """Adam's `step`, `exp_avg` and `exp_avg_sq` for each weight, as `<kind>/<weight's name>`."""

    def preferences(self, features: Vectors, mask: Sequence[str]) -> dict[str, float]:
        """Each offered action's probability."""
        hidden = self._inputs([features])[0]
        for weight, bias in zip(_LAYERS[::2], _LAYERS[1::2], strict=True):
            hidden = np.maximum(self.weights[weight] @ hidden + self.weights[bias], 0)
        scores = np.stack([self._row(name) for name in mask]) @ np.append(hidden, 1) + _biases(mask)
        odds = np.exp(scores - scores.max())
        return dict(zip(mask, (odds / odds.sum()).tolist(), strict=True))

    def update(self, example: TrainingExample) -> None:
        self.updates += 1
        self.cost_weight = example.cost_weight
        if self.rule == "plain":
            self._step([(decision, example.reward - self.baseline) for decision in example.decisions])
        else:
            self._centre += (example.decisions[0].features - self._centre) / min(self.updates + 1, 100)
            self.baselines.setdefault(example.type, example.reward)
            examples = [example, *self._replayed(example.type)]
            self._step([(d, one.reward - self.baselines[one.type]) for one in examples for d in one.decisions])
            self.baselines[example.type] += _SMOOTHING * (example.reward - self.baselines[example.type])
        self.baseline += _SMOOTHING * (example.reward - self.baseline)
        self.history.append(example)
        recent = {one.type for one in self.history}
        self.baselines = {name: value for name, value in self.baselines.items() if name in recent}

    def _replayed(self, task_type: str) -> list[TrainingExample]:
        """Earlier runs to train on: this type's latest for each routing, so rare ones count, and a few others."""
        seen, alike = Counter[frozenset[str]](), []
        for example in (example for example in reversed(self.history) if example.type == task_type):
            seen[routing := frozenset(decision.action for decision in example.decisions)] += 1
            alike += [example] if seen[routing] <= _REPLAYED_PER_ROUTING else []
        others = [example for example in self.history if example.type != task_type]
        return alike + Random(self.updates).sample(others, min(len(others), _REPLAYED_OF_OTHER_TYPES))

    def _step(self, batch: Sequence[tuple[Decision, float]]) -> None:
        from evomagentic.policy import fitting

        decisions = [decision for decision, _ in batch]
        actions = sorted({name for decision in decisions for name in decision.mask})
        self._add(actions)
        names = [*_LAYERS, *(f"action/{name}" for name in actions)]
        offered = [[name in decision.mask for name in actions] for decision in decisions]
        fitting.reinforce(
            [self.weights[name] for name in names],
            [[self._moment(kind, name) for name in names] for kind in fitting.ADAM_STATE],
            inputs=self._inputs([decision.features for decision in decisions]),
            offsets=np.where(offered, _biases(actions), -np.inf).astype(np.float32),
            taken=np.array([actions.index(decision.action) for decision in decisions]),
            advantages=np.array([advantage for _, advantage in batch], dtype=np.float32),
            chosen_with=None if self.rule == "plain" else np.array([d.probability for d in decisions], np.float32),
        )

    def _row(self, action: str) -> Vectors:
        """An action's output weights. A new action starts with zeros."""
        return self.weights.get(f"action/{action}", np.zeros(_HIDDEN[-1] + 1, dtype=np.float32))

    def _add(self, actions: Sequence[str]) -> None:
        self.weights |= {f"action/{name}": self._row(name) for name in actions}

    def _moment(self, kind: str, name: str) -> Vectors:
        if (key := f"{kind}/{name}") not in self._moments:
            self._moments[key] = np.zeros(() if kind == "step" else self.weights[name].shape, dtype=np.float32)
        return self._moments[key]

    def _inputs(self, features: Sequence[Vectors]) -> Vectors:
        """Centre the features, since tasks have much in common, and scale the embeddings' values to about 1."""
        batch = np.stack(features)
        if self.rule == "plain":
            return batch
        batch = batch - self._centre
        batch[:, :-COUNTERS] *= ((batch.shape[1] - COUNTERS) / 3) ** 0.5
        return batch

    def state(self) -> dict[str, Any]:
        """The state as plain values and safetensors bytes, so that nothing is pickled."""
        return {
            "weights": safetensors.numpy.save({"centre": self._centre, **self.weights}),
            "optimizer": safetensors.numpy.save(self._moments),
            "actions": [name.removeprefix("action/") for name in self.weights if name not in _LAYERS],
            "inputs": len(self._centre),
            "updates": self.updates,
            "baseline": self.baseline,
            "baselines": self.baselines,
            "cost_weight": self.cost_weight,
        }

    @classmethod
    def restored(cls, state: dict[str, Any], rule: Rule) -> "Reinforce":
        self = cls(state["inputs"], rule, 0)
        self._add(state["actions"])
        weights = safetensors.numpy.load(state["weights"])
        for name, weight in {"centre": self._centre, **self.weights}.items():
            np.copyto(weight, weights[name])
        for key, value in safetensors.numpy.load(state["optimizer"]).items():
            kind, _, name = key.partition("/")
            np.copyto(self._moment(kind, name), value)
        self.updates, self.baseline = state["updates"], state["baseline"]
        self.baselines, self.cost_weight = dict(state["baselines"]), state["cost_weight"]
        return self


def _biases(actions: Sequence[str]) -> list[float]:
    return [_FOLLOW_BIAS * (name == FOLLOW) for name in actions]
