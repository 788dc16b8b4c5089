"""Encoded columns to the vector that a layer reads."""

import torch
from torch import Tensor, nn

from fedgat_app.models.shape import Layout

VECTOR = 8  # the width of a learned vector for one column


def side_by_side(parts: list[Tensor]) -> Tensor:
    """Join matrices along their columns. A lone one is not copied."""
    return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


class ColumnVectors(nn.Module):
    """Turns encoded columns into a vector. A category becomes a learned vector.

    A standardised number stays as it is. A binned one becomes its rank and a mark if blank:
    cheap enough for all of a batch's neighbours.
    """

    bins: Tensor
    first_code: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.numbers = layout.numbers
        first_code = torch.tensor([0, *layout.categories]).cumsum(0)
        self.register_buffer("bins", torch.tensor(layout.bins).float(), persistent=False)
        self.register_buffer("first_code", first_code[:-1], persistent=False)
        self.vectors = None
        if layout.categories:
            self.vectors = nn.Embedding(int(first_code[-1]), VECTOR)
            nn.init.normal_(self.vectors.weight, std=0.5)
        self.width = layout.numbers + len(layout.bins) + VECTOR * len(layout.categories)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """[rows, columns] → [rows, width], in `dtype`."""
        numbers = x[:, : self.numbers]
        parts = self.of_binned(numbers) if len(self.bins) else [numbers]
        if self.vectors is not None:
            codes = x[:, self.numbers :].long() + self.first_code
            vectors = self.vectors.weight.index_select(0, codes.flatten())
            parts.append(vectors.view(len(x), codes.shape[1] * VECTOR))
        return side_by_side(parts).to(dtype)

    def of_binned(self, position: Tensor) -> list[Tensor]:
        """[rows, numbers] → two such: the rank from -1 to 1, and -1 for a blank or else 0."""
        rank = (position.clamp(min=0) * (2 / self.bins)).sub_(1)
        blank = position.clamp(max=0)
        return [rank, blank]


class PiecewiseVectors(ColumnVectors):
    """For the scored rows: each binned number becomes a learned piecewise-linear vector.

    It is a sum of ramps, one rising across each bin after a first that tells a value from a
    blank, and then a ReLU (Gorishniy et al., 2022).
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        if layout.bins:
            self.ramps = nn.Parameter(
                0.3 * torch.randn(layout.numbers, max(layout.bins) + 1, VECTOR)
            )
            self.bias = nn.Parameter(torch.zeros(layout.numbers, 1, VECTOR))
            self.width = VECTOR * layout.columns

    def of_binned(self, position: Tensor) -> list[Tensor]:
        """[rows, numbers] → one matrix, [rows, numbers * VECTOR]."""
        # A value lies on one ramp, with those before it at +½ and those after it at -½.
        columns, count, _ = self.ramps.shape
        foot = self.bias + self.ramps.cumsum(1) - self.ramps - self.ramps.sum(1, keepdim=True) / 2
        ramp = (position + 1).floor_().clamp_(max=count - 1)
        risen = (position + 1 - ramp).view(-1, 1)
        index = (ramp.long() + count * torch.arange(columns, device=ramp.device)).view(-1)
        start = foot.flatten(0, 1).index_select(0, index)
        slope = self.ramps.flatten(0, 1).index_select(0, index)
        return [torch.addcmul(start, risen, slope).relu_().view(len(position), columns * VECTOR)]
