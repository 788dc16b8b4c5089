"""One site's books in memory: validated, typed, and in an order that depends on content alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgat_app.data.policy import Policy

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True)
class Category:
    """A text column as indices into its sorted distinct values."""

    codes: NDArray[np.int32]  # NO_ONE where blank
    values: list[str]  # a table's categories are in lower case, so that sites agree on them
    spellings: list[str] | None = None  # each value as the site writes it, for display


@dataclass(frozen=True)
class Table:
    """What accounts and transfers have in common. A blank number or time is NaN."""

    ids: pa.Array
    # A hash that is the same wherever the row is held: of a node's id, or of a transfer's
    # (source id, target id, time, amount). It breaks ties and draws random splits.
    keys: NDArray[np.uint64]
    numbers: dict[str, NDArray[np.float64]]
    categories: dict[str, Category]
    time: NDArray[np.float64] | None
    labels: NDArray[np.float32] | None  # [rows, labels]: 1, 0, or NaN where unlabelled
    label_time: NDArray[np.float64] | None
    split: NDArray[np.int8] | None  # index into SPLITS, or NO_ONE where blank
    # Each row's position in its file or query result; NO_ONE for an unlisted node.
    row: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class Ledger:
    """A site's graph.

    Nodes are every account that either table names: the site's own first, by id, then the
    others by (holder, id). Transfers are sorted by time (blanks first), then by key and the
    rest of their content, and last by id. An absent table has no rows.
    """

    name: str
    policy: Policy
    nodes: Table
    holder: Category  # which institution holds each node; `name` for the site's own
    owned: int  # nodes[:owned] are the site's own
    listed: NDArray[np.bool_]  # which nodes have a row in the node table
    links: dict[str, NDArray[np.int64]]  # "card + email" -> each node's group, or NO_ONE
    edges: Table
    source: NDArray[np.int64]  # node index, or NO_ONE
    target: NDArray[np.int64]
    amount: NDArray[np.float64] | None
    labelled: Literal["nodes", "edges"]
    label_names: list[str]
    # "date": seconds since 1970, UTC. "seconds": numbers scaled by `time-unit`.
    # "order": numbers that give order alone. None: no time column.
    clock: Literal["date", "seconds", "order"] | None
    time_unit: float  # seconds in one unit of a numeric time column; 1 for other clocks
    # The site's own spelling of each column that has a role: "nodes.id", "edges.amount", ...
    columns: dict[str, str]
    fingerprint: str  # SHA-256 of site.toml and the files read
    notes: list[str]  # what the reader skipped or assumed, for the user

    def held_by(self, sites: list[str]) -> NDArray[np.bool_]:
        """Which nodes these other sites hold, with a last entry for NO_ONE."""
        names = {site.casefold() for site in sites} - {self.name.casefold()}
        of_holder = np.array([name.casefold() in names for name in self.holder.values], bool)
        return np.append(of_holder[self.holder.codes], False)

    def times(self) -> NDArray[np.float64]:
        """Of both tables together."""
        each = [table.time for table in (self.nodes, self.edges) if table.time is not None]
        return np.concatenate([np.empty(0), *each])

    @property
    def rows(self) -> Table:
        """The table whose rows carry labels and get scores."""
        return self.nodes if self.labelled == "nodes" else self.edges
