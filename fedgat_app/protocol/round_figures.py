"""A round's losses and validation figure, in a form that can be summed over sites."""

import math
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class RoundFigures:
    """None where a site has no labels to compute one from."""

    loss: float | None = None
    validation_loss: float | None = None
    validation_pr_auc: float | None = None

    def weighted(self, share: float) -> NDArray[np.float64]:
        """[3, 2]: each figure times the site's share, beside that share."""
        pairs = [(0, 0) if figure is None else (figure, 1) for figure in astuple(self)]
        return share * np.array(pairs, float)

    @classmethod
    def mean(cls, total: NDArray[np.float64]) -> "RoundFigures":
        """The weighted mean over the sites that have each figure (Eq. 22)."""
        return cls(*(float(value / share) if share else None for value, share in total))

    def merit(self) -> tuple[float, float]:
        """Higher is better: PR-AUC first, then the loss that can best stand in for it."""
        losses = (self.validation_loss, self.loss, math.inf)
        return self.validation_pr_auc or 0.0, -next(v for v in losses if v is not None)
