"""REINFORCE with a moving baseline: one update for each confirmed run."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import safetensors.torch
import torch

from evomagentic.backends.embeddings import Vectors
from evomagentic.core.settings import Rule
from evomagentic.policy.head import Head, log_odds
from evomagentic.policy.observation import COUNTERS

REPLAYED = 300
"""How many of the latest runs replay draws on."""

_RATE = 1e-3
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
class Lesson:
    """A confirmed run."""

    type: str
    reward: float
    cost_weight: float
    decisions: tuple[Decision, ...]


class Reinforce:
    """The `plain` rule has one baseline, raw inputs and no replay."""

    def __init__(self, inputs: int, rule: Rule, seed: int) -> None:
        self.rule = rule
        self.head = Head(inputs, seed)
        self.updates = 0
        self.baseline = 0.0
        self.baselines: dict[str, float] = {}
        self.cost_weight = 0.0
        self.history: deque[Lesson] = deque(maxlen=REPLAYED)
        self._centre = torch.zeros(inputs, dtype=torch.float32)
        self._optimizer = torch.optim.Adam(self.head.weights.values(), _RATE, fused=True)

    def preferences(self, features: Vectors, mask: Sequence[str]) -> dict[str, float]:
        with torch.no_grad():
            odds = log_odds(self.head.leanings(self._inputs([features]), mask), mask, [mask]).exp()
        return dict(zip(mask, odds[0].tolist(), strict=True))

    def update(self, lesson: Lesson) -> None:
        self.updates += 1
        self.cost_weight = lesson.cost_weight
        if self.rule == "plain":
            self._step([(decision, lesson.reward - self.baseline) for decision in lesson.decisions])
        else:
            self._centre += (torch.tensor(lesson.decisions[0].features) - self._centre) / min(self.updates + 1, 100)
            self.baselines.setdefault(lesson.type, lesson.reward)
            lessons = [lesson, *self._replayed(lesson.type)]
            self._step([(d, one.reward - self.baselines[one.type]) for one in lessons for d in one.decisions])
            self.baselines[lesson.type] += _SMOOTHING * (lesson.reward - self.baselines[lesson.type])
        self.baseline += _SMOOTHING * (lesson.reward - self.baseline)
        self.history.append(lesson)
        recent = {one.type for one in self.history}
        self.baselines = {name: value for name, value in self.baselines.items() if name in recent}

    def _replayed(self, task_type: str) -> list[Lesson]:
        """The type's latest runs of each way, so that a rare trial is heard, and a few of any type."""
        seen, alike = Counter[frozenset[str]](), []
        for lesson in (lesson for lesson in reversed(self.history) if lesson.type == task_type):
            seen[way := frozenset(decision.action for decision in lesson.decisions)] += 1
            alike += [lesson] if seen[way] <= _OF_EACH_WAY else []
        others = [lesson for lesson in self.history if lesson.type != task_type]
        return alike + Random(self.updates).sample(others, min(len(others), _OF_ANY_TYPE))

    def _step(self, batch: Sequence[tuple[Decision, float]]) -> None:
        decisions, advantages = [decision for decision, _ in batch], torch.tensor([value for _, value in batch])
        actions = sorted({name for decision in decisions for name in decision.mask})
        for row in self.head.add(actions):
            self._optimizer.add_param_group({"params": [row]})
        with torch.enable_grad():
            leanings = self.head.leanings(self._inputs([decision.features for decision in decisions]), actions)
            scores = log_odds(leanings, actions, [decision.mask for decision in decisions])
            taken = scores[torch.arange(len(batch)), [actions.index(decision.action) for decision in decisions]]
            if self.rule == "plain":
                loss = -(advantages * taken).sum()
            else:
                weights = (taken.detach().exp() / torch.tensor([d.probability for d in decisions])).clamp(*_WEIGHTS)
                # As in PPO, a poor action is not pushed down once it is unlikely: its logarithm has no floor.
                weights = weights * ((advantages > 0) | (taken.detach().exp() > 0.05))
                offered = leanings * scores.isfinite()
                loss = -(weights * advantages * taken).mean() + _RESTRAINT * offered.square().sum(dim=1).mean()
            self._optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
        self._optimizer.step()

    def _inputs(self, features: Sequence[Vectors]) -> torch.Tensor:
        """Centred, since tasks have much in common, and scaled so that an embedding's numbers are about 1."""
        batch = torch.from_numpy(np.stack(features))
        if self.rule == "plain":
            return batch
        batch = batch - self._centre
        batch[:, :-COUNTERS] *= ((batch.shape[1] - COUNTERS) / 3) ** 0.5
        return batch

    def state(self) -> dict[str, Any]:
        """Plain values and safetensors' bytes, so that nothing is pickled."""
        moments = {
            f"{kind}/{name}": value
            for name, weight in self.head.weights.items()
            for kind, value in self._optimizer.state.get(weight, {}).items()
        }
        return {
            "weights": safetensors.torch.save({"centre": self._centre, **self.head.weights}),
            "optimizer": safetensors.torch.save(moments),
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
        for row in self.head.add(state["actions"]):
            self._optimizer.add_param_group({"params": [row]})
        weights = safetensors.torch.load(state["weights"])
        self._centre = weights["centre"].clone()
        for name, weight in self.head.weights.items():
            weight.data.copy_(weights[name])
        for key, value in safetensors.torch.load(state["optimizer"]).items():
            kind, _, name = key.partition("/")
            self._optimizer.state[self.head.weights[name]][kind] = value.clone()
        self.updates, self.baseline = state["updates"], state["baseline"]
        self.baselines, self.cost_weight = dict(state["baselines"]), state["cost_weight"]
        return self
