"""What an account's transfers say about it: counts, sums and timing."""

import numpy as np

from fedgat_app.arrays import NO_ONE, Floats, Index, first_of_run
from fedgat_app.features.events import INCOMING, LINK, OUTGOING, EventLog, first_with_counterparty


def activity(events: EventLog, count: int, *, amounts: bool, times: bool) -> dict[str, Floats]:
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

    columns = {
        "[counterparties that both paid and were paid]": total(
            events.node[is_new & (of_pair != of_side)]
        )
    }
    for direction, way, who in ((INCOMING, "in", "payers"), (OUTGOING, "out", "payees")):
        mine = events.direction == direction
        columns[f"[transfers {way}]"] = total(events.node[mine])
        columns[f"[distinct {who}]"] = total(events.node[mine & is_new])
        if amounts:
            mine &= ~np.isnan(events.amount)
            node, amount = events.node[mine], events.amount[mine]
            summed, number = total(node, amount), total(node)
            mean = summed / np.where(number > 0, number, np.nan)
            columns[f"[total amount {way}]"] = summed
            columns[f"[mean amount {way}]"] = mean
            columns[f"[deviation of amount {way}]"] = np.sqrt(
                total(node, (amount - mean[node]) ** 2) / np.where(number > 1, number, np.nan)
            )
            columns[f"[largest amount {way}]"] = extreme(np.fmax, node, amount)
            columns[f"[smallest amount {way}]"] = extreme(np.fmin, node, amount)

    # Money that arrives and leaves at once, almost whole, is the mark of a mule.
    passes = np.flatnonzero(
        ~first_of_run(events.node)[1:] & (np.diff(events.direction) == OUTGOING - INCOMING)
    )
    if amounts:
        came, went = columns["[total amount in]"], columns["[total amount out]"]
        columns["[imbalance of amount in and out]"] = _contrast(came, went)
    if amounts and times:
        mismatch = np.abs(_contrast(events.amount[passes], events.amount[passes + 1]))
        columns["[least change in an amount passed on]"] = extreme(
            np.fmin, events.node[passes], mismatch
        )
    if times:
        wait = events.time[passes + 1] - events.time[passes]
        columns["[shortest time from in to out]"] = extreme(np.fmin, events.node[passes], wait)
        first, last = (extreme(pick, events.node, events.time) for pick in (np.fmin, np.fmax))
        columns["[time from first transfer to last]"] = last - first
    return columns


def _contrast(a: Floats, b: Floats) -> Floats:
    size = np.abs(a) + np.abs(b)
    return (a - b) / np.where(size > 0, size, np.nan)
