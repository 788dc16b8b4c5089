"""The `sum` part of a reply, in 64-bit fixed point, so that the order of adding never matters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.errors import FedGATError

MOST_SITES = 256
ONE = 2.0**40  # a resolution of 1e-12
LIMIT = 2.0**63 / ONE / MOST_SITES  # so that no sum can overflow
COUNTS = "counts"  # the one entry that holds whole numbers, which travel as they are

Fixed = dict[str, NDArray[np.int64]]


class OutOfRange(FedGATError):
    pass


def encode(parts: dict[str, NDArray[Any]]) -> Fixed:
    fixed = {}
    for name, values in parts.items():
        if name != COUNTS:
            if not np.abs(values).max(initial=0) < LIMIT:  # also true of NaN
                raise OutOfRange(
                    f"its {name} is not finite, or is beyond ±{LIMIT:.0f}. Training has "
                    "diverged: lower learning-rate."
                )
            values = np.rint(values.astype(np.float64) * ONE)
        fixed[name] = values.astype(np.int64)
    return fixed


def add(uploads: Iterable[Fixed]) -> Fixed:
    total: Fixed = {}
    for upload in uploads:
        for name, values in upload.items():
            total[name] = total[name] + values if name in total else values
    return total


def decode(total: Fixed) -> dict[str, NDArray[Any]]:
    return {name: values if name == COUNTS else values / ONE for name, values in total.items()}
