"""Encoded columns to the vector that a layer reads."""

import numpy as np
import torch
from torch import Tensor, nn

from fedgat_app.models.graph import runs, starts_of
from fedgat_app.models.shape import Layout

CATEGORY_WIDTH = 8


class Columns(nn.Module):
    """[rows, columns] → [rows, width].

    A binned number becomes one ramp for each bin, rising from 0 to 1 across it (Gorishniy et
    al., 2022), after a first ramp that tells a value from a blank. A category becomes a
    learned vector.
    """

    column: Tensor
    ramp_start: Tensor
    first_code: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.numbers = layout.numbers
        column, ramp = runs(np.array(layout.bins, np.int64) + 1)
        first_code = starts_of(np.array(layout.categories, np.int64))
        self.register_buffer("column", torch.from_numpy(column), persistent=False)
        self.register_buffer("ramp_start", torch.from_numpy(ramp - 1).float(), persistent=False)
        self.register_buffer("first_code", torch.from_numpy(first_code[:-1]), persistent=False)
        self.vectors = None
        if layout.categories:
            self.vectors = nn.Embedding(int(first_code[-1]), CATEGORY_WIDTH)
            nn.init.normal_(self.vectors.weight, std=0.1)
        self.width = (len(column) or layout.numbers) + CATEGORY_WIDTH * len(layout.categories)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        numbers = x[:, : self.numbers]
        if len(self.column):
            spread = numbers.gather(1, self.column.expand(len(x), -1))
            # Centred, so that hundreds of ramps do not push every unit the same way.
            numbers = spread.sub_(self.ramp_start + 0.5).clamp_(-0.5, 0.5)
        if self.vectors is None:
            return numbers.to(dtype)
        vectors = self.vectors(x[:, self.numbers :].long() + self.first_code).flatten(1)
        return torch.cat([numbers.to(dtype), vectors.to(dtype)], dim=1)
