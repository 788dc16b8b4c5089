"""Which accounts two sites exchange vectors for.

A site gets vectors for another's account only from the period in which the owner's own books
show a transfer between that account and the asking site.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index
from fedgat_app.data.ledger import SPLITS, Ledger
from fedgat_app.data.splits import PeriodOf, Periods, transfer_periods
from fedgat_app.errors import Refusal
from fedgat_app.protocol.clear import BoundaryCounts
from fedgat_app.protocol.mail import BoundaryAnswer, BoundaryQuery, PartnerGroup
from fedgat_app.site.job import Exchanging

NEVER = len(SPLITS)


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
    """The whole run's boundary. Each mapping is by partner."""

    born: PeriodOf  # the first period of each node, by its owner's books
    # Accounts, and the period from which each one's vectors cross.
    exports: dict[str, tuple[Index, PeriodOf]] = field(default_factory=dict)
    imports: dict[str, tuple[Index, PeriodOf]] = field(default_factory=dict)
    counts: dict[str, BoundaryCounts] = field(default_factory=dict)

    def at(self, period: int) -> PeriodBoundary:
        return PeriodBoundary(
            {site: nodes[since <= period] for site, (nodes, since) in self.exports.items()},
            {site: nodes[since <= period] for site, (nodes, since) in self.imports.items()},
        )


def agree_boundary(ledger: Ledger, periods: Periods, partners: list[str]) -> Exchanging[Boundary]:
    """Three exchanges: who is in the group, which accounts each has met, and since when."""
    time = ledger.nodes.time
    born = np.zeros(len(ledger.nodes), np.int8) if time is None else periods.of(time)
    if not partners:
        return Boundary(born)

    # A partner's vectors are sums over ours, so it must have no partner that we do not have.
    group = PartnerGroup(sorted([ledger.name, *partners]))
    groups = yield dict.fromkeys(partners, group)
    if relaying := [partner for partner in partners if groups[partner] != group]:
        raise Refusal(f"its vectors could pass through {relaying[0]} to a site outside its group.")

    period = transfer_periods(ledger, periods, born)
    dealings = {partner: _dealings_with(partner, ledger, period) for partner in partners}
    queries = yield {
        partner: BoundaryQuery(ledger.nodes.ids.take(met.accounts).to_pylist(), met.transfers)
        for partner, met in dealings.items()
    }

    boundary, own_ids, answers = Boundary(born), ledger.nodes.ids[: ledger.owned], {}
    for partner, met in dealings.items():
        ids = pa.array(queries[partner].accounts, own_ids.type)
        nodes = pc.index_in(ids, own_ids).fill_null(NO_ONE).to_numpy().astype(np.int64)
        since = met.first_period[nodes]
        boundary.exports[partner] = (nodes, since)
        answers[partner] = BoundaryAnswer(since, np.where(since < NEVER, born[nodes], np.int8(0)))

    answered = yield answers
    for partner, met in dealings.items():
        since = answered[partner].since.copy()
        boundary.imports[partner] = (met.accounts, since)
        boundary.born[met.accounts] = answered[partner].born
        boundary.counts[partner] = BoundaryCounts(
            accounts=len(since),
            unknown_accounts=int(np.count_nonzero(since == NEVER)),
            transfers=len(met.transfers),
            unmatched_transfers=_missing(met.transfers, queries[partner].transfers),
        )
    return boundary


class _PartnerDealings(NamedTuple):
    """What the site's own books show of one partner."""

    accounts: Index  # the partner's
    transfers: NDArray[np.uint64]  # the hashes of those between the two, sorted
    first_period: PeriodOf  # of each own account's transfers with it, and then NEVER for NO_ONE


def _dealings_with(partner: str, ledger: Ledger, period: PeriodOf) -> _PartnerDealings:
    is_theirs, crossing = ledger.held_by([partner]), []
    first_period = np.full(ledger.owned + 1, NEVER, np.int8)
    for near, far in ((ledger.source, ledger.target), (ledger.target, ledger.source)):
        between = np.flatnonzero(is_theirs[far] & (near != NO_ONE) & (near < ledger.owned))
        np.minimum.at(first_period, near[between], period[between])
        crossing.append(ledger.edges.keys[between])
    transfers = np.sort(np.concatenate(crossing))
    return _PartnerDealings(np.flatnonzero(is_theirs), transfers, first_period)


def _missing(mine: NDArray[np.uint64], theirs: NDArray[np.uint64]) -> int:
    """How many of `mine` are left when each of `theirs` cancels one. Both are sorted."""
    repeat = np.arange(len(mine)) - np.searchsorted(mine, mine)
    matches = np.searchsorted(theirs, mine, "right") - np.searchsorted(theirs, mine)
    return int(np.count_nonzero(repeat >= matches))
