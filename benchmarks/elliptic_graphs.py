"""Elliptic's five training graphs, for the epoch benchmark and its baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

FEATURES = 165


@dataclass
class Institution:
    """The first six time steps of one institution. Speed does not depend on feature values."""

    x: np.ndarray
    source: np.ndarray
    target: np.ndarray
    step: np.ndarray
    rows: np.ndarray  # the labelled nodes
    labels: np.ndarray


def institutions(data: Path) -> Iterator[Institution]:
    """`data` has the stock files, or a `timesteps` file (txId, time_step) for the features."""

    def read(name: str, **options: object) -> pd.DataFrame:
        return pd.read_csv(next(data.glob(f"elliptic_txs_{name}.csv*")), **options)

    if any(data.glob("*timesteps*")):
        steps = read("timesteps")
    else:
        steps = read("features", header=None, usecols=[0, 1], names=["txId", "time_step"])
    nodes, edges = read("classes", dtype={"class": str}).merge(steps), read("edgelist")
    for first in range(1, 50, 10):
        own = nodes[nodes.time_step.between(first, first + 5)]
        index = pd.Index(own.txId).get_indexer
        inside = edges[index(edges.txId1) >= 0]
        rows = np.flatnonzero(own["class"] != "unknown")
        yield Institution(
            np.random.default_rng(first).standard_normal((len(own), FEATURES), np.float32),
            index(inside.txId1),
            index(inside.txId2),
            own.time_step.to_numpy(float),
            rows,
            (own["class"] == "1").to_numpy(np.float32)[rows],
        )
