"""REINFORCE with a moving baseline: one update for each confirmed run."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import safetensors.numpy

from evomagentic.backends.embeddings import Vectors
from evomagentic.core.settings import Rule
from evomagentic.policy.head import Array, PolicyNetwork, probabilities
from evomagentic.policy.observation import COUNTERS

REPLAYED = 300
"""How many of the latest runs replay draws on."""

_RATE, _DECAY, _SQUARE_DECAY, _EPSILON = 1e-3, 0.9, 0.999, 1e-8
"""Adam's usual constants."""
_SMOOTHING = 0.1
_OF_EACH_WAY, _OF_ANY_TYPE = 6, 12
_WEIGHTS = (0.5, 2.0)
"""Importance weights are clipped to this. Without the floor, an action that has fallen out of favour stays there."""
_RESTRAINT = 0.002
"""A pull back towards the start, so that no score grows too large to be unlearned."""


@dataclass(frozen=True)
class Decision:
    features: Vectors
    mask: tuple[str, ...]
    action: str
    probability: float
    """With which it was chosen at the time."""


@dataclass(frozen=True)
class TrainingExample:
    """A confirmed run."""

    type: str
    reward: float
    cost_weight: float
    decisions: tuple[Decision, ...]


class Reinforce:
    """The `plain` rule has one baseline, raw inputs and no replay."""

    def __init__(self, inputs: int, rule: Rule, seed: int) -> None:
        self.rule = rule
        self.head = PolicyNetwork(inputs, seed)
        self.updates = 0
        self.baseline = 0.0
        self.baselines: dict[str, float] = {}
        self.cost_weight = 0.0
        self.history: deque[TrainingExample] = deque(maxlen=REPLAYED)
        self._centre = np.zeros(inputs, dtype=np.float32)
        self._moments: dict[str, Array] = {}
        """Adam's `step`, `exp_avg` and `exp_avg_sq` for each weight, as `<kind>/<weight's name>`."""

    def preferences(self, features: Vectors, mask: Sequence[str]) -> dict[str, float]:
        scores, _ = self.head.forward(self._inputs([features]), mask)
        return dict(zip(mask, probabilities(scores, mask, np.array(True))[0].tolist(), strict=True))

    def update(self, lesson: TrainingExample) -> None:
        self.updates += 1
        self.cost_weight = lesson.cost_weight
        if self.rule == "plain":
            self._step([(decision, lesson.reward - self.baseline) for decision in lesson.decisions])
        else:
            self._centre += (lesson.decisions[0].features - self._centre) / min(self.updates + 1, 100)
            self.baselines.setdefault(lesson.type, lesson.reward)
            lessons = [lesson, *self._replayed(lesson.type)]
            self._step([(d, one.reward - self.baselines[one.type]) for one in lessons for d in one.decisions])
            self.baselines[lesson.type] += _SMOOTHING * (lesson.reward - self.baselines[lesson.type])
        self.baseline += _SMOOTHING * (lesson.reward - self.baseline)
        self.history.append(lesson)
        recent = {one.type for one in self.history}
        self.baselines = {name: value for name, value in self.baselines.items() if name in recent}

    def _replayed(self, task_type: str) -> list[TrainingExample]:
        """The type's latest runs of each way, so that a rare trial is heard, and a few of any type."""
        seen, alike = Counter[frozenset[str]](), []
        for lesson in (lesson for lesson in reversed(self.history) if lesson.type == task_type):
            seen[way := frozenset(decision.action for decision in lesson.decisions)] += 1
            alike += [lesson] if seen[way] <= _OF_EACH_WAY else []
        others = [lesson for lesson in self.history if lesson.type != task_type]
        return alike + Random(self.updates).sample(others, min(len(others), _OF_ANY_TYPE))

    def _step(self, batch: Sequence[tuple[Decision, float]]) -> None:
        """Descend the loss `-advantage * log p(action)`. Its gradient for the scores is `advantage * (p - taken)`."""
        decisions, advantages = [decision for decision, _ in batch], np.array([value for _, value in batch])
        actions = sorted({name for decision in decisions for name in decision.mask})
        self.head.add(actions)
        offered = np.array([[name in decision.mask for name in actions] for decision in decisions])
        taken = np.array([[name == decision.action for name in actions] for decision in decisions])
        scores, layers = self.head.forward(self._inputs([decision.features for decision in decisions]), actions)
        chances = probabilities(scores, actions, offered)
        gradient = advantages[:, None] * (chances - taken)
        if self.rule != "plain":
            weights = np.clip(chances[taken] / [max(decision.probability, 1e-9) for decision in decisions], *_WEIGHTS)
            # As in PPO, a poor action is not pushed down once it is unlikely: its logarithm has no floor.
            weights *= (advantages > 0) | (chances[taken] > 0.05)
            gradient = (weights[:, None] * gradient + 2 * _RESTRAINT * scores * offered) / len(batch)
        for name, of_weight in self.head.backward(gradient.astype(np.float32), layers, actions).items():
            self._adam(name, of_weight)

    def _adam(self, name: str, gradient: Array) -> None:
        step, mean, square = (self._moment(kind, name) for kind in ("step", "exp_avg", "exp_avg_sq"))
        step += 1
        mean *= _DECAY
        mean += (1 - _DECAY) * gradient
        square *= _SQUARE_DECAY
        square += (1 - _SQUARE_DECAY) * gradient * gradient
        spread = np.sqrt(square / (1 - _SQUARE_DECAY ** float(step))) + _EPSILON
        self.head.weights[name] -= _RATE / (1 - _DECAY ** float(step)) * mean / spread

    def _moment(self, kind: str, name: str) -> Array:
        if (key := f"{kind}/{name}") not in self._moments:
            self._moments[key] = np.zeros(() if kind == "step" else self.head.weights[name].shape, dtype=np.float32)
        return self._moments[key]

    def _inputs(self, features: Sequence[Vectors]) -> Array:
        """Centred, since tasks have much in common, and scaled so that an embedding's numbers are about 1."""
        batch = np.stack(features)
        if self.rule == "plain":
            return batch
        batch = batch - self._centre
        batch[:, :-COUNTERS] *= ((batch.shape[1] - COUNTERS) / 3) ** 0.5
        return batch

    def state(self) -> dict[str, Any]:
        """Plain values and safetensors' bytes, so that nothing is pickled."""
        return {
            "weights": safetensors.numpy.save({"centre": self._centre, **self.head.weights}),
            "optimizer": safetensors.numpy.save(self._moments),
            "actions": self.head.actions,
            "inputs": len(self._centre),
            "updates": self.updates,
            "baseline": self.baseline,
            "baselines": self.baselines,
            "cost_weight": self.cost_weight,
        }

    @classmethod
    def restored(cls, state: dict[str, Any], rule: Rule) -> "Reinforce":
        self = cls(state["inputs"], rule, 0)
        self.head.add(state["actions"])
        weights = safetensors.numpy.load(state["weights"])
        for name, weight in {"centre": self._centre, **self.head.weights}.items():
            np.copyto(weight, weights[name])
        for key, value in safetensors.numpy.load(state["optimizer"]).items():
            kind, _, name = key.partition("/")
            np.copyto(self._moment(kind, name), value)
        self.updates, self.baseline = state["updates"], state["baseline"]
        self.baselines, self.cost_weight = dict(state["baselines"]), state["cost_weight"]
        return self
