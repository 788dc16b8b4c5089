"""The `sum` part of a reply, in 64-bit fixed point, so that the order of adding never matters."""

import statistics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.errors import FedGATError, Refusal

MOST_SITES = 256
ONE = 2.0**40  # a resolution of 1e-12
LIMIT = 2.0**63 / ONE / MOST_SITES  # so that no sum can overflow
COUNTS = "counts"  # the one entry that holds whole numbers, which travel as they are

Fixed = dict[str, NDArray[np.int64]]


def encode(parts: dict[str, NDArray[Any]]) -> Fixed:
    fixed = {}
    for name, values in parts.items():
        if name != COUNTS:
            if not np.abs(values).max(initial=0) < LIMIT:  # also true of NaN
                raise Refusal(
                    f"its {name} is not finite, or is beyond ±{LIMIT:.0f}. Training has "
                    "diverged: lower learning-rate."
                )
            values = np.rint(values.astype(np.float64) * ONE)
        fixed[name] = values.astype(np.int64)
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


def decode(total: Fixed) -> dict[str, NDArray[Any]]:
    return {name: values if name == COUNTS else values / ONE for name, values in total.items()}
