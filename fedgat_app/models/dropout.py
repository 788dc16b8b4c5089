"""Dropout with a seed of its own, so that a step can be computed again to the same bits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


@dataclass
class Dropout:
    """Each call draws a fresh mask. The default drops nothing, as evaluation needs."""

    rate: float = 0.0
    seed: int = 0
    generator: torch.Generator | None = None  # on a GPU, draws from this instead

    def __call__(self, x: Tensor) -> Tensor:
        if not self.rate:
            return x
        if x.is_cpu:  # 16 raw bits an element cost a tenth of torch's Bernoulli draw
            bits = self._bits.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
            kept = (bits >= int(self.rate * 2**16)).view(np.uint8)
            mask = torch.from_numpy(kept).view(x.shape).to(x.dtype)
        else:
            self.generator = self.generator or torch.Generator(x.device).manual_seed(self.seed)
            mask = torch.empty_like(x).bernoulli_(1 - self.rate, generator=self.generator)
        return x * mask.div_(1 - self.rate)

    @cached_property
    def _bits(self) -> np.random.BitGenerator:
        return np.random.SFC64(self.seed)
