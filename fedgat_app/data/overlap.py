"""Rows that another split holds too: another member's, or an earlier run's.

No figure may rest on a row that the shared model has learnt from, wherever and whenever it did.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Flags
from fedgat_app.data.ledger import SPLITS, TEST, TRAIN, VALIDATION, Ledger
from fedgat_app.data.splits import Periods, drawn_split

# Of two sites that split in different ways, the one that ranks higher keeps their transfers.
PRECEDENCE = {"column": 2, "shared": 1, "per-site": 1, "random": 0}
SKETCH_BUCKETS = 1024
SURE = 4  # standard deviations


@dataclass(frozen=True)
class EarlierSplit:
    """How a site divided its rows in a run that this one starts from."""

    site: str
    periods: Periods
    validation_share: float
    fingerprint: str  # of its `split` column then; in format 1, of all its files


def held_out_elsewhere(
    ledger: Ledger, split: NDArray[np.int8], own: Periods, others: dict[str, Periods]
) -> Flags:
    """The transfers that the member at their other end may keep for a later split than ours."""
    held_out = np.zeros(len(split), bool)
    for site, theirs in others.items():
        in_common = _in_common(ledger, site)
        if PRECEDENCE[theirs.kind] > PRECEDENCE[own.kind]:
            held_out |= in_common
        elif theirs.by_time and own.by_time and ledger.rows.time is not None:
            held_out |= in_common & (split < theirs.of(ledger.rows.time))
    return held_out


def used_earlier(
    ledger: Ledger, split: NDArray[np.int8], earlier: list[EarlierSplit], seed: int
) -> Flags:
    """The validation and test rows that an earlier run may have used in an earlier split."""
    used = np.zeros(len(split), bool)
    for then in earlier:
        if then.site.casefold() == ledger.name.casefold():
            used |= split > _split_then(ledger, then, seed)
        elif ledger.labelled == "edges":
            used |= _in_common(ledger, then.site) & (split > _split_then(ledger, then, seed))
    return used


def _split_then(ledger: Ledger, then: EarlierSplit, seed: int) -> NDArray[np.integer]:
    """Each row's split in that run. A row that it did not use counts as a test row."""
    rows, periods = ledger.rows, then.periods
    time = np.full(len(rows), np.nan) if rows.time is None else rows.time
    if periods.by_time:
        return periods.of(time)
    if periods.kind == "random":
        drawn = drawn_split(ledger, periods, then.validation_share, seed)
        return np.where(time > periods.ends[TEST], TEST, drawn)
    if rows.split is not None and then.fingerprint in (
        split_fingerprint(ledger),
        ledger.fingerprint,
    ):
        return np.where(rows.split == NO_ONE, TEST, rows.split)
    # The column may have changed since, so only a later row is sure to be new.
    return np.where(time > periods.ends[VALIDATION], TEST, VALIDATION)


def split_fingerprint(ledger: Ledger) -> str:
    """A SHA-256 of the scored rows' keys and their `split` column; empty without one."""
    rows = ledger.rows
    if rows.split is None:
        return ""
    return hashlib.sha256(rows.keys.tobytes() + rows.split.tobytes()).hexdigest()


def _in_common(ledger: Ledger, site: str) -> Flags:
    theirs = ledger.held_by([site])
    return theirs[ledger.source] | theirs[ledger.target]


def split_sketch(ledger: Ledger, sites: list[str]) -> NDArray[np.int64]:
    """[splits, buckets]: the transfers with these sites, counted so that two copies cancel.

    Each adds a random sign to a random bucket at its payer's bank, and takes it off at its payee's.
    Without a `split` column, all are in the first row.
    """
    theirs, edges = ledger.held_by(sites), ledger.edges
    way = theirs[ledger.target].astype(np.int64) - theirs[ledger.source]
    bucket, bit = (part.astype(np.int64) for part in np.divmod(edges.keys, 2))
    split = np.full(len(edges), TRAIN) if edges.split is None else edges.split.astype(np.int64)
    place = split * SKETCH_BUCKETS + bucket % SKETCH_BUCKETS
    signs, kept = way * (2 * bit - 1), split != NO_ONE
    counts = np.bincount(place[kept], signs[kept], len(SPLITS) * SKETCH_BUCKETS)
    return counts.astype(np.int64).reshape(len(SPLITS), -1)


def unmatched_in(total: NDArray[np.int64]) -> int:
    """From the sites' summed sketches: about how many transfers only one bank has as written."""
    return int(np.square(total.sum(axis=0)).sum())


def split_differently_in(total: NDArray[np.int64]) -> int:
    """About how many transfers two banks put in different splits, or 0 if that may be noise."""
    unmatched = unmatched_in(total)
    estimate = (int(np.square(total).sum()) - unmatched) // 2
    # Unmatched transfers that share a bucket look like one that is split differently.
    noise = SURE * (unmatched / np.sqrt(SKETCH_BUCKETS) + (unmatched > 0))
    return estimate if estimate > noise else 0
