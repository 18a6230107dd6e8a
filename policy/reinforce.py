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
_LEAD = 2.5
"""What following starts with over any other action: about 92 to 8."""
_SMOOTHING = 0.1
_OF_EACH_WAY, _OF_ANY_TYPE = 6, 12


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


def parameter_count(inputs: int, actions: int) -> int:
    return sum((before + 1) * after for before, after in itertools.pairwise((inputs, *_HIDDEN, actions)))


class Reinforce:
    """The `plain` rule has one baseline, raw inputs and no replay."""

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
        scores = np.stack([self._row(name) for name in mask]) @ np.append(hidden, 1) + _leads(mask)
        odds = np.exp(scores - scores.max())
        return dict(zip(mask, (odds / odds.sum()).tolist(), strict=True))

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
            offsets=np.where(offered, _leads(actions), -np.inf).astype(np.float32),
            taken=np.array([actions.index(decision.action) for decision in decisions]),
            advantages=np.array([advantage for _, advantage in batch], dtype=np.float32),
            chosen_with=None if self.rule == "plain" else np.array([d.probability for d in decisions], np.float32),
        )

    def _row(self, action: str) -> Vectors:
        """A new action has a row of zeros, which has no opinion."""
        return self.weights.get(f"action/{action}", np.zeros(_HIDDEN[-1] + 1, dtype=np.float32))

    def _add(self, actions: Sequence[str]) -> None:
        self.weights |= {f"action/{name}": self._row(name) for name in actions}

    def _moment(self, kind: str, name: str) -> Vectors:
        if (key := f"{kind}/{name}") not in self._moments:
            self._moments[key] = np.zeros(() if kind == "step" else self.weights[name].shape, dtype=np.float32)
        return self._moments[key]

    def _inputs(self, features: Sequence[Vectors]) -> Vectors:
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


def _leads(actions: Sequence[str]) -> list[float]:
    return [_LEAD * (name == FOLLOW) for name in actions]
