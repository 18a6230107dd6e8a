"""All of the policy's training. It is the one module that imports torch, so import it only where training is due.

Weights come and go as NumPy arrays, since a request reads them without waiting seconds for torch to load.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.optim.adam import adam

from evomagentic.backends.embeddings import Vectors

ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")

_ADAM: dict[str, Any] = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_IMPORTANCE = (0.5, 2.0)
"""Importance weights are clipped to this. Without the floor, an action that has fallen out of favour stays there."""
_SCORE_PENALTY = 0.002
"""An L2 penalty on the actions' scores, so that none grows too large to be unlearned."""


def kernel_ridge(vectors: Vectors, labels: Sequence[int], classes: int, sharpness: float, penalty: float) -> Vectors:
    """Fit a score for each class. Returns each example's weight in each class's score."""
    examples = torch.from_numpy(vectors)
    kernel = (examples @ examples.T).sub_(1).mul_(sharpness).exp_()
    kernel.diagonal().add_(penalty)
    targets = functional.one_hot(torch.tensor(labels), classes).float()
    # In place, since the kernel of 7,500 examples takes 225 MB.
    lower = torch.linalg.cholesky(kernel.T, out=kernel.T)
    halfway = torch.linalg.solve_triangular(lower, targets, upper=False)
    return np.ascontiguousarray(torch.linalg.solve_triangular(lower.T, halfway, upper=True).numpy())


def ridge(features: Vectors, targets: NDArray[np.bool_], penalty: float, folds: int) -> Vectors:
    """Fit linear weights without each fold in turn, and last on all examples. Example `n` is in fold `n % folds`."""
    x, y = torch.tensor(features, dtype=torch.float32), torch.tensor(targets, dtype=torch.float32)
    parts = [(x[n::folds].T @ x[n::folds], x[n::folds].T @ y[n::folds]) for n in range(folds)]
    gram, moment = sum(part for part, _ in parts) + penalty * torch.eye(x.shape[1]), x.T @ y
    fits = [torch.linalg.solve(gram - left_gram, moment - left_moment) for left_gram, left_moment in parts]
    return torch.stack([*fits, torch.linalg.solve(gram, moment)]).numpy()


def reinforce(
    weights: Sequence[Vectors],
    state: Sequence[Sequence[Vectors]],
    *,
    inputs: Vectors,
    offsets: Vectors,
    taken: NDArray[np.int64],
    advantages: Vectors,
    chosen_with: Vectors | None,
) -> None:
    """Take one step of Adam on the loss `-advantage * log p(action)`. The weights and the state change in place.

    Args:
        weights: The two hidden layers' weights and biases, and then a row for each action that ends in its bias.
        state: For each of `ADAM_STATE`, an array for each of the weights.
        inputs: A row for each decision.
        offsets: What is added to each action's score in each decision. Minus infinity where it was not on offer.
        taken: The index of each decision's action.
        advantages: How far each decision's reward was above the baseline.
        chosen_with: The probability that each action had when it was chosen. None gives textbook REINFORCE.
    """
    parameters = [torch.from_numpy(weight).requires_grad_() for weight in weights]
    offset, advantage = torch.from_numpy(offsets), torch.from_numpy(advantages)
    with torch.enable_grad():
        hidden = functional.linear(torch.from_numpy(inputs), *parameters[:2]).relu()
        hidden = functional.linear(hidden, *parameters[2:4]).relu()
        rows = torch.stack(parameters[4:])
        scores = functional.linear(hidden, rows[:, :-1], rows[:, -1])
        cross_entropy = functional.cross_entropy(scores + offset, torch.from_numpy(taken), reduction="none")
        if chosen_with is None:
            loss = (advantage * cross_entropy).sum()
        else:
            chance = cross_entropy.detach().neg().exp()
            importance = (chance / torch.from_numpy(chosen_with).clamp(min=1e-9)).clamp(*_IMPORTANCE)
            # As in PPO, a poor action is not pushed down once it is unlikely: its logarithm has no floor.
            importance *= (advantage > 0) | (chance > 0.05)
            penalty = _SCORE_PENALTY * (scores.square() * offset.isfinite()).sum(dim=1)
            loss = (importance * advantage * cross_entropy + penalty).mean()
        gradients = list(torch.autograd.grad(loss, parameters))
    means, squares, steps = ([torch.from_numpy(array) for array in arrays] for arrays in state)
    with torch.no_grad():
        adam(parameters, gradients, means, squares, [], steps, amsgrad=False, maximize=False, **_ADAM)
