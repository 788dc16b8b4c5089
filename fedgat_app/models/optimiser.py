"""The paper's loss and optimiser, for sites and for the coordinator's `sync` step alike."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fedgat_app.config import Config
from fedgat_app.models import kernels


def summed_loss(logits: Tensor, labels: Tensor, weights: Tensor, config: Config) -> Tensor:
    """Weighted binary cross-entropy, summed over [rows, labels]. A blank label has weight 0."""
    weights = weights * (1 + (config.positive_weight - 1) * labels)
    return F.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")


@dataclass
class Adam:
    """Clipping, then Adam with L2, on one flat vector.

    torch.optim would do, but its first use imports the compiler stack, two seconds a process,
    and a site's state must be plain tensors.
    """

    config: Config
    moments: Tensor  # [2, parameters]
    steps: Tensor  # a scalar

    @classmethod
    def resume(
        cls, config: Config, weights: Tensor, saved: list[NDArray[np.floating]] | None
    ) -> "Adam":
        """Go on from the arrays that `saved` returned, or start afresh with None."""
        if saved is None:
            steps = torch.zeros((), device=weights.device)
            return cls(config, weights.new_zeros(2, len(weights)), steps)
        return cls(config, *(torch.tensor(array, device=weights.device) for array in saved))

    def saved(self) -> list[NDArray[np.floating]]:
        """The state, as `resume` takes it."""
        return [self.moments.cpu().numpy(), self.steps.cpu().numpy()]

    def step(self, weights: Tensor, gradient: Tensor, round_number: int) -> None:
        """Update `weights` at this round's learning rate. `gradient` is clipped in place."""
        config = self.config
        if config.clip:
            gradient *= (config.clip / (gradient.norm() + 1e-6)).clamp_(max=1)
        self.steps += 1
        kernels.adam_step(
            weights,
            gradient,
            self.moments,
            self.steps,
            learning_rate=config.learning_rate * config.learning_rate_decay ** (round_number - 1),
            beta1=config.momentum,
            weight_decay=config.weight_decay,
        )
