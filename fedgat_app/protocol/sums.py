"""The `sum` part of a reply, in 64-bit fixed point, so that the order of adding never matters."""

import statistics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.errors import FedGATError, Refusal

MOST_SITES = 256
ONE = 2.0**40  # a resolution of 1e-12
COUNT_LIMIT = 2.0**63 / MOST_SITES  # so that no sum can overflow
LIMIT = COUNT_LIMIT / ONE
COUNTS = "counts"  # the one entry that holds whole numbers, which travel as they are

Fixed = dict[str, NDArray[np.int64]]


def encode(parts: dict[str, NDArray[Any]]) -> Fixed:
    fixed = {}
    for name, values in parts.items():
        if name == COUNTS:
            if not _within(values, COUNT_LIMIT) or (values != np.rint(values)).any():
                raise Refusal(f"its counts are not whole numbers within ±{COUNT_LIMIT:.1e}.")
        elif _within(values, LIMIT):
            values = np.rint(np.multiply(values, ONE, dtype=np.float64))
        else:
            raise Refusal(
                f"its {name} is not finite, or is beyond ±{LIMIT:.0f}. Training has "
                "diverged: lower learning-rate."
            )
        fixed[name] = np.array(values, np.int64)
    return fixed


def _within(values: NDArray[Any], limit: float) -> bool:
    """False of NaN too."""
    return -limit < float(values.min(initial=0)) and float(values.max(initial=0)) < limit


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


def decode(total: Fixed) -> dict[str, NDArray[Any]]:
    return {name: values if name == COUNTS else values / ONE for name, values in total.items()}
