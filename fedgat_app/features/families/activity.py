"""What an account's transfers say about it: counts, sums and timing."""

import numpy as np

from fedgat_app.arrays import NO_ONE, Floats, Index, first_of_run
from fedgat_app.features.column import Column, Derived
from fedgat_app.features.events import (
    INCOMING,
    LINK,
    OUTGOING,
    EventLog,
    first_with_counterparty,
    transfer_events,
)
from fedgat_app.features.family import AccountColumn, AccountSource
from fedgat_app.features.wording import Unit


class Activity(AccountColumn):
    FROM_OWN_EVENTS = True

    @classmethod
    def compute(cls, source: AccountSource) -> Derived:
        if not source.derives_from_transfers:
            return {}
        amounts, times = source.ledger.amount is not None, source.ledger.edges.time is not None
        return activity(source.events, source.count, amounts=amounts, times=times)

    @classmethod
    def catalogue(cls, keys: list[str]) -> list[Column]:
        """From running the family on one transfer, so that this cannot drift from the code."""
        payer, payee, one = np.array([0]), np.array([1]), np.ones(1)
        events = transfer_events(payer, payee, time=one, amount=one, node_time=one, by_depth=False)
        return list(activity(events, 2, amounts=True, times=True))


def activity(events: EventLog, count: int, *, amounts: bool, times: bool) -> Derived:
    """Columns for `count` nodes, each from that node's own events alone."""
    events = events[events.direction != LINK]
    of_pair, of_side = first_with_counterparty(events)
    is_new = (of_side == np.arange(len(events))) & (events.other != NO_ONE)

    def total(node: Index, values: Floats | None = None) -> Floats:
        return np.bincount(node, values, count).astype(float)

    def extreme(pick: np.ufunc, node: Index, values: Floats) -> Floats:
        result, starts = np.full(count, np.nan), np.flatnonzero(first_of_run(node))
        result[node[starts]] = pick.reduceat(values, starts)
        return result

    columns: dict[Column, Floats] = {}
    both_ways = events.node[is_new & (of_pair != of_side)]
    columns[Activity("counterparties that both paid and were paid")] = total(both_ways)
    for direction, way, who in ((INCOMING, "in", "payers"), (OUTGOING, "out", "payees")):
        mine = events.direction == direction
        columns[Activity(f"transfers {way}")] = total(events.node[mine])
        columns[Activity(f"distinct {who}")] = total(events.node[mine & is_new])
        if amounts:
            mine &= ~np.isnan(events.amount)
            node, amount = events.node[mine], events.amount[mine]
            summed, number = total(node, amount), total(node)
            mean = summed / np.where(number > 0, number, np.nan)
            squares = total(node, (amount - mean[node]) ** 2)
            deviation = np.sqrt(squares / np.where(number > 1, number, np.nan))
            columns[Activity(f"total amount {way}")] = summed
            columns[Activity(f"mean amount {way}")] = mean
            columns[Activity(f"deviation of amount {way}")] = deviation
            columns[Activity(f"largest amount {way}")] = extreme(np.fmax, node, amount)
            columns[Activity(f"smallest amount {way}")] = extreme(np.fmin, node, amount)

    # Money that arrives and leaves at once, almost whole, is the mark of a mule. These are the
    # receipts that the account's next event pays out.
    passes = np.flatnonzero(
        ~first_of_run(events.node)[1:] & (np.diff(events.direction) == OUTGOING - INCOMING)
    )
    if amounts:
        came, went = columns[Activity("total amount in")], columns[Activity("total amount out")]
        columns[Activity("imbalance of amount in and out")] = _contrast(came, went)
    if amounts and times:
        change = np.abs(_contrast(events.amount[passes], events.amount[passes + 1]))
        least = extreme(np.fmin, events.node[passes], change)
        columns[Activity("least change in an amount passed on")] = least
    if times:
        wait = events.time[passes + 1] - events.time[passes]
        shortest = extreme(np.fmin, events.node[passes], wait)
        first = extreme(np.fmin, events.node, events.time)
        last = extreme(np.fmax, events.node, events.time)
        columns[Activity("shortest time from in to out", Unit.DURATION)] = shortest
        columns[Activity("time from first transfer to last", Unit.DURATION)] = last - first
    return columns


def _contrast(a: Floats, b: Floats) -> Floats:
    """(a - b) / (|a| + |b|), and blank where both are zero."""
    size = np.abs(a) + np.abs(b)
    return (a - b) / np.where(size > 0, size, np.nan)
