"""One finished piece of a comparison, and its file."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Floats
from fedgat_app.errors import FedGATError
from fedgat_app.storage.packing import from_bytes, to_bytes

FORMAT = 1
OWN, FEDERATED, NETWORK, POOLED = DETECTORS = ("own-trees", "federated", "network", "pooled")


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
        tested = {d: {s: vars(t) for s, t in sites.items()} for d, sites in self.tested.items()}
        path.write_bytes(to_bytes({"format": FORMAT, "tested": tested, "facts": self.facts}))

    @classmethod
    def load(cls, path: Path, arrays: dict[Hashable, NDArray[Any]]) -> "Cell":
        """Cells repeat their keys, times and labels, so `arrays` keeps one copy for them all."""

        def shared(part: Any) -> Any:
            if not isinstance(part, np.ndarray):
                return part
            digest = hashlib.sha256(part.tobytes()).digest()
            return arrays.setdefault((part.dtype, part.shape, digest), part)

        try:
            document = from_bytes(path.read_bytes())
            tested = {
                detector: {
                    site: Tested(**{name: shared(part) for name, part in parts.items()})
                    for site, parts in sites.items()
                }
                for detector, sites in document["tested"].items()
            }
            return cls(tested, document["facts"])
        except (ValueError, KeyError, TypeError) as error:
            raise FedGATError(f"{path} is damaged. Remove it, and run again.") from error
