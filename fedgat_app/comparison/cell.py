"""A cell of a comparison's grid: the test scores from one finished training, and their file."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Floats
from fedgat_app.errors import FedGATError
from fedgat_app.storage.documents import check_format
from fedgat_app.storage.packing import from_bytes, to_bytes

FORMAT = 1
OWN, FEDERATED, NETWORK, POOLED = DETECTORS = ("own-trees", "federated", "network", "pooled")
ArrayPool = dict[Hashable, NDArray[Any]]  # one copy of each distinct array, by its contents


@dataclass(frozen=True, eq=False)
class Tested:
    """One detector on one site's labelled test rows."""

    keys: NDArray[np.uint64]  # equal for one row, whichever the seed and whichever site holds it
    time: Floats  # NaN where there is none
    labels: Floats  # [rows, labels], like the next two
    logits: Floats
    alerts: NDArray[np.bool_]  # by the threshold chosen on validation
    validation_pr_auc: float | None


@dataclass(frozen=True)
class Cell:
    """A federation's run, or the baselines, for one setting and seed."""

    tested: dict[str, dict[str, Tested]]  # by detector, then by site
    facts: dict[str, Any]  # the run's metrics, or the baselines' chosen parameters

    def save(self, path: Path) -> None:
        """Write the file that `load` reads."""
        tested = {
            detector: {site: vars(each) for site, each in sites.items()}
            for detector, sites in self.tested.items()
        }
        path.write_bytes(to_bytes({"format": FORMAT, "tested": tested, "facts": self.facts}))

    @classmethod
    def load(cls, path: Path, arrays: ArrayPool) -> "Cell":
        """Read a cell. Give all the same `arrays`, since cells repeat keys, times and labels."""
        try:
            document = from_bytes(path.read_bytes())
            check_format(path, document, FORMAT)
            tested = {
                detector: {site: _tested_from(fields, arrays) for site, fields in sites.items()}
                for detector, sites in document["tested"].items()
            }
            return cls(tested, document["facts"])
        except (ValueError, KeyError, TypeError) as error:
            raise FedGATError(f"{path} is damaged. Remove it, and run again.") from error


def _tested_from(fields: dict[str, Any], arrays: ArrayPool) -> Tested:
    """Build it from its stored fields, with the pool's copy of each array."""
    shared = dict(fields)
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            digest = hashlib.sha256(value.tobytes()).digest()
            shared[name] = arrays.setdefault((value.dtype, value.shape, digest), value)
    return Tested(**shared)
