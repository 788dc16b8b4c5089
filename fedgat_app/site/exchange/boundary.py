"""Which accounts two sites exchange vectors for.

A site gets vectors for another's account only from the period in which the owner's own books
show a transfer between that account and the asking site.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.arrays import Index
from fedgat_app.data.ledger import SPLITS, Ledger
from fedgat_app.data.splits import Periods
from fedgat_app.errors import Refusal
from fedgat_app.site.job import Exchanging

NEVER = len(SPLITS)
PeriodOf = NDArray[np.int8]


@dataclass(frozen=True)
class PeriodBoundary:
    """One period's boundary. Two partners list the accounts between them in the same order."""

    exports: dict[str, Index]
    imports: dict[str, Index]

    @property
    def imported(self) -> Index:
        return np.concatenate([np.empty(0, np.int64), *self.imports.values()])

    @property
    def nodes(self) -> Index:
        return np.concatenate([self.imported, *self.exports.values()])


@dataclass(frozen=True)
class Boundary:
    born: PeriodOf  # the first period of each node, by its owner's books
    exports: dict[str, tuple[Index, PeriodOf]]  # accounts, and the period from which each goes
    imports: dict[str, tuple[Index, PeriodOf]]
    counts: dict[str, dict[str, int]]  # for each partner, what is in common and what it lacks

    def border(self, period: int) -> PeriodBoundary:
        return PeriodBoundary(
            {site: nodes[since <= period] for site, (nodes, since) in self.exports.items()},
            {site: nodes[since <= period] for site, (nodes, since) in self.imports.items()},
        )


def transfer_periods(ledger: Ledger, periods: Periods, born: PeriodOf) -> PeriodOf:
    """A transfer without a time exists once both of its ends do."""
    born = np.append(born, np.int8(0))
    by_ends = np.maximum(born[ledger.source], born[ledger.target])
    if ledger.edges.time is None:
        return by_ends
    return np.where(np.isnan(ledger.edges.time), by_ends, periods.of(ledger.edges.time))


def agree(ledger: Ledger, periods: Periods, partners: list[str]) -> Exchanging[Boundary]:
    time = ledger.nodes.time
    born = np.zeros(len(ledger.nodes), np.int8) if time is None else periods.of(time)
    if not partners:
        return Boundary(born, {}, {}, {})

    # A partner's vectors are sums over ours, so it must have no partner that we do not have.
    group = sorted([ledger.name, *partners])
    groups = yield dict.fromkeys(partners, group)
    if relaying := [site for site in partners if groups[site] != group]:
        raise Refusal(f"its vectors could pass through {relaying[0]} to a site outside its group.")

    period = transfer_periods(ledger, periods, born)
    theirs, keys, first = {}, {}, {}
    for site in partners:
        is_theirs = ledger.held_by([site])
        theirs[site] = np.flatnonzero(is_theirs)
        crossing = []
        first[site] = np.full(ledger.owned + 1, NEVER, np.int8)
        for near, far in ((ledger.source, ledger.target), (ledger.target, ledger.source)):
            between = np.flatnonzero(is_theirs[far] & (near >= 0) & (near < ledger.owned))
            np.minimum.at(first[site], near[between], period[between])
            crossing.append(ledger.edges.keys[between])
        keys[site] = np.sort(np.concatenate(crossing))

    asked = yield {
        site: {"accounts": ledger.nodes.ids.take(theirs[site]).to_pylist(), "transfers": keys[site]}
        for site in partners
    }
    own_ids = ledger.nodes.ids[: ledger.owned]
    exports, answers = {}, {}
    for site in partners:
        ids = pa.array(asked[site]["accounts"], own_ids.type)
        nodes = pc.index_in(ids, own_ids).fill_null(-1).to_numpy().astype(np.int64)
        since = first[site][nodes]
        exports[site] = (nodes, since)
        answers[site] = {"since": since, "born": np.where(since < NEVER, born[nodes], np.int8(0))}

    answered = yield answers
    imports, differences = {}, {}
    for site in partners:
        since = answered[site]["since"].copy()
        imports[site] = (theirs[site], since)
        born[theirs[site]] = answered[site]["born"]
        differences[site] = {
            "accounts": len(since),
            "unknown_accounts": int(np.count_nonzero(since == NEVER)),
            "transfers": len(keys[site]),
            "unmatched_transfers": _missing(keys[site], asked[site]["transfers"]),
        }
    return Boundary(born, exports, imports, differences)


def _missing(mine: NDArray[np.uint64], theirs: NDArray[np.uint64]) -> int:
    """How many of `mine` are left when each of `theirs` cancels one. Both are sorted."""
    repeat = np.arange(len(mine)) - np.searchsorted(mine, mine)
    matches = np.searchsorted(theirs, mine, "right") - np.searchsorted(theirs, mine)
    return int(np.count_nonzero(repeat >= matches))
