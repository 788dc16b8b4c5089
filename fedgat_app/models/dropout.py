"""Dropout with a seed of its own, so that a step can be computed again to the same bits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


@dataclass
class Dropout:
    """Call it on a tensor. Each call draws a fresh mask.

    Attributes:
        rate: The share of elements to drop. The default drops none, as evaluation needs.
        seed: Decides the sequence of masks.
        generator: On a GPU, masks are drawn from this instead, if it is given.
    """

    rate: float = 0.0
    seed: int = 0
    generator: torch.Generator | None = None

    def __call__(self, x: Tensor) -> Tensor:
        """`x` of any shape, with some elements zeroed and the rest scaled to keep its mean."""
        if not self.rate:
            return x
        if x.is_cpu:  # 16 raw bits an element cost a tenth of torch's Bernoulli draw
            bits = self._bits.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
            kept = (bits >= int(self.rate * 2**16)).view(np.uint8)
            mask = torch.from_numpy(kept).view(x.shape).to(x.dtype)
        else:
            if self.generator is None:
                self.generator = torch.Generator(x.device).manual_seed(self.seed)
            mask = torch.empty_like(x).bernoulli_(1 - self.rate, generator=self.generator)
        return x * mask.div_(1 - self.rate)

    @cached_property
    def _bits(self) -> np.random.BitGenerator:
        return np.random.SFC64(self.seed)
