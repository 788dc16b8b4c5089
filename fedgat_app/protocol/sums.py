"""The `sum` part of a reply, in 64-bit fixed point, so that the order of adding never matters."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.errors import FedGATError, Refusal

MOST_SITES = 256
ONE = 2.0**40  # a resolution of 1e-12
COUNT_LIMIT = 2.0**63 / MOST_SITES  # so that no sum can overflow
LIMIT = COUNT_LIMIT / ONE

Fixed = dict[str, NDArray[np.int64]]  # by the part's name, like the next
Sum = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class SumPart:
    """A kind of array that sites add up. Each site's values lie strictly within its range."""

    name: str
    low: float
    high: float
    whole: bool = False  # whole numbers travel as they are, and others times ONE

    def holds(self, values: NDArray[Any], sites: int = 1) -> bool:
        """Whether these could be the total of so many sites. False of NaN."""
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        return self.low * sites < low and high < self.high * sites


COUNTS = SumPart("counts", -1, COUNT_LIMIT, whole=True)
SIGNED_COUNTS = SumPart("counts", -COUNT_LIMIT, COUNT_LIMIT, whole=True)
MOMENTS = SumPart("moments", -LIMIT, LIMIT)
FIGURES = SumPart("figures", -LIMIT, LIMIT)  # see `round_figures.py`
UPDATE = SumPart("update", -LIMIT, LIMIT)  # the change in each weight
GRADIENT = SumPart("gradient", -LIMIT, LIMIT)


def encode(parts: dict[SumPart, NDArray[Any]]) -> Fixed:
    """One site's share. A value out of range is refused, and not quoted."""
    fixed = {}
    for part, values in parts.items():
        if part.whole:
            if not part.holds(values) or (values != np.rint(values)).any():
                raise Refusal(f"its {part.name} are not whole numbers within their range.")
        elif part.holds(values):
            values = np.rint(np.multiply(values, ONE, dtype=np.float64))
        else:
            raise Refusal(
                f"its {part.name} is not finite, or is beyond ±{part.high:.0f}. Training has "
                "diverged: lower learning-rate."
            )
        fixed[part.name] = np.array(values, np.int64)
    return fixed


def add(uploads: dict[str, Fixed]) -> Fixed:
    """Modulo 2⁶⁴. A site whose upload is shaped unlike most is named."""
    forms = {
        site: str([(name, values.dtype, values.shape) for name, values in sorted(upload.items())])
        for site, upload in uploads.items()
    }
    usual = statistics.mode(forms.values())
    if odd := [site for site, form in forms.items() if form != usual]:
        raise FedGATError(f"The upload from {', '.join(odd)} has the wrong shape.")
    first, *others = uploads.values()
    total = {name: values.copy() for name, values in first.items()}
    for upload in others:
        for name, values in upload.items():
            total[name] += values
    return total


def decode(total: Fixed, declared: Iterable[SumPart], sites: int) -> Sum:
    """The plain total of so many sites' shares, if honest shares could make it."""
    decoded = {}
    for part in declared:
        if part.name in total:
            values = total[part.name] if part.whole else total[part.name] / ONE
            if not part.holds(values, sites):
                raise FedGATError(f"The sum of the sites' {part.name} is out of its range.")
            decoded[part.name] = values
    return decoded
