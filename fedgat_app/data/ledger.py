"""One site's books in memory: validated, typed, and in an order that depends on content alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgat_app.arrays import Flags, Index, Matrix
from fedgat_app.data.policy import Policy

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
SplitCodes = NDArray[np.int8]  # each row's index into SPLITS, or NO_ONE for a row in none


@dataclass(frozen=True)
class Category:
    """A text column as indices into its sorted distinct values."""

    codes: NDArray[np.int32]  # NO_ONE where blank
    values: list[str]  # a table's categories are in lower case, so that sites agree on them
    spellings: list[str] | None = None  # each value as the site writes it, for display


@dataclass(frozen=True)
class Table:
    """A site's accounts, or its transfers: the columns that either can have.

    A blank number or time is NaN. A column that site.toml does not name is None.
    """

    ids: pa.Array
    # A hash that is the same wherever the row is held: of a node's id, or of a transfer's
    # (source id, target id, time, amount). It breaks ties and draws random splits.
    keys: NDArray[np.uint64]
    numbers: dict[str, NDArray[np.float64]]
    categories: dict[str, Category]
    time: NDArray[np.float64] | None
    labels: Matrix | None  # [rows, labels]: 1, 0, or NaN where unlabelled
    label_time: NDArray[np.float64] | None  # when each row's case was confirmed
    split: SplitCodes | None  # from the site's own `split` column
    # Each row's position in its file or query result; NO_ONE for an unlisted node.
    row: Index | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def time_or_blank(self) -> NDArray[np.float64]:
        """Each row's time; NaN throughout if the table has no time column."""
        return np.full(len(self), np.nan) if self.time is None else self.time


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
    listed: Flags  # which nodes have a row in the node table
    links: dict[str, Index]  # "card + email" -> each node's group, or NO_ONE
    edges: Table
    source: Index  # node index, or NO_ONE
    target: Index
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

    def held_by(self, sites: list[str]) -> Flags:
        """[nodes + 1]: which nodes one of these sites holds, other than this site itself.

        The extra last entry is False. It is what NO_ONE picks, so `source` and `target` can
        index the result.
        """
        names = {site.casefold() for site in sites} - {self.name.casefold()}
        is_named = np.array([name.casefold() in names for name in self.holder.values], bool)
        return np.append(is_named[self.holder.codes], False)

    def cross_site(self) -> Flags:
        """Which transfers have an end at another institution, a member or not."""
        return (self.source >= self.owned) | (self.target >= self.owned)

    def times(self) -> NDArray[np.float64]:
        """The times of the nodes and of the transfers, together. Blanks are among them."""
        columns = [table.time for table in (self.nodes, self.edges) if table.time is not None]
        return np.concatenate([np.empty(0), *columns])

    def table(self, kind: Literal["nodes", "edges"]) -> Table:
        """The nodes or the edges, by the name of their section in site.toml."""
        return self.nodes if kind == "nodes" else self.edges

    @property
    def rows(self) -> Table:
        """The table whose rows carry labels and get scores."""
        return self.table(self.labelled)
