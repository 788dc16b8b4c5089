"""The paper's loss and optimiser, for sites and for the coordinator's `sync` step alike."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fedgat_app.config import Config


def summed_loss(logits: Tensor, labels: Tensor, weights: Tensor, config: Config) -> Tensor:
    """Weighted binary cross-entropy. An unlabelled cell has weight 0."""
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
        if saved is None:
            steps = torch.zeros((), device=weights.device)
            return cls(config, weights.new_zeros(2, len(weights)), steps)
        return cls(config, *(torch.tensor(array, device=weights.device) for array in saved))

    def saved(self) -> list[NDArray[np.floating]]:
        return [self.moments.cpu().numpy(), self.steps.cpu().numpy()]

    def step(self, weights: Tensor, gradient: Tensor, round_number: int) -> None:
        config = self.config
        if config.clip:
            gradient *= (config.clip / (gradient.norm() + 1e-6)).clamp_(max=1)
        self.steps += 1
        torch._fused_adam_(
            [weights],
            [gradient],
            [self.moments[0]],
            [self.moments[1]],
            [],
            [self.steps],
            lr=config.learning_rate * config.learning_rate_decay ** (round_number - 1),
            beta1=config.momentum,
            beta2=0.999,
            weight_decay=config.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
