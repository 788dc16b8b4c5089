"""An account's transfers as this site's books show them, and the cycles that they form."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from fedgat_app.arrays import NO_ONE, Index, stable_order
from fedgat_app.data.ledger import Ledger
from fedgat_app.features.walks import is_hub, who_pays_whom
from fedgat_app.models.graph import Lists

Walk = tuple[int, ...]  # accounts


class Statements:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        ends = np.stack([ledger.source, ledger.target], axis=1).ravel()
        sides = np.flatnonzero(ends != NO_ONE)
        sides = sides[stable_order(ends[sides])]
        self._transfers = Lists.of(ends[sides], sides // 2, len(ledger.nodes))
        self.cycle = cache(self._cycle)  # each of an account's alerted transfers asks

    def of(self, account: int) -> Index:
        """The account's transfers, oldest first."""
        start = self._transfers.start
        return self._transfers.other[start[account] : start[account + 1]]

    def paid(self, payer: int, payee: int) -> Index:
        """The transfers from one account to another, oldest first."""
        transfers, ledger = min(self.of(payer), self.of(payee), key=len), self.ledger
        return transfers[(ledger.source[transfers] == payer) & (ledger.target[transfers] == payee)]

    def around(self, account: int, transfer: int, count: int) -> Index:
        """The account's transfers just before and after this one, nearest first."""
        transfers = self.of(account)
        place = int(np.searchsorted(transfers, transfer))
        near = np.arange(max(place - count, 0), min(place + count + 1, len(transfers)))
        return transfers[near[np.argsort(np.abs(near - place), kind="stable")]]

    def _cycle(self, account: int, length: int) -> list[int]:
        """The latest transfer of each step of a cycle through the account; none if there is none.

        As in the sketches, a cycle avoids hubs. It meets no account twice.
        """
        pays, paid = self._steps
        homeward: dict[int, list[Walk]] = {}
        for walk in _walks(paid, (account,), length // 2):
            homeward.setdefault(walk[-1], []).append(walk)
        if not homeward:
            return []
        for out in _walks(pays, (account,), length - length // 2):
            for back in homeward.get(out[-1], ()):
                if len({*out, *back}) == length:
                    return [int(self.paid(*step)[-1]) for step in pairwise(out + back[-2::-1])]
        return []

    @cached_property
    def _steps(self) -> tuple[sp.csr_array, sp.csr_array]:
        source, target, count = self.ledger.source, self.ledger.target, len(self.ledger.nodes)
        hub = is_hub(who_pays_whom(source, target, count))
        kept = ~(hub[source] | hub[target])
        pays = who_pays_whom(source[kept], target[kept], count)
        return pays, pays.T.tocsr()


def _walks(steps: sp.csr_array, walk: Walk, hops: int) -> Iterator[Walk]:
    """Every way to go on for `hops` more steps, without turning straight back."""
    if not hops:
        yield walk
        return
    for account in steps.indices[steps.indptr[walk[-1]] : steps.indptr[walk[-1] + 1]].tolist():
        if (account,) != walk[-2:-1]:
            yield from _walks(steps, (*walk, account), hops - 1)
