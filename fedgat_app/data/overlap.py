"""Rows that another split holds too: another member's, or an earlier run's.

No figure may rest on a row that the shared model has learnt from, wherever and whenever it did.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Flags
from fedgat_app.data.ledger import SPLITS, TEST, TRAIN, VALIDATION, Ledger, SplitCodes
from fedgat_app.data.quantiles import Counts
from fedgat_app.data.splits import Periods, held_twice, random_split

# Of two sites that split in different ways, the one that ranks higher keeps their transfers.
PRECEDENCE = {"column": 2, "shared": 1, "per-site": 1, "random": 0}
SKETCH_BUCKETS = 1024
NOISE_DEVIATIONS = 4  # that an estimate from a sketch must pass, to be believed


@dataclass(frozen=True)
class EarlierSplit:
    """How a site divided its rows in a run that this one starts from."""

    site: str
    periods: Periods
    validation_share: float
    fingerprint: str  # of its `split` column then; in format 1, of all its files


def held_out_elsewhere(
    ledger: Ledger, split: SplitCodes, own: Periods, others: dict[str, Periods]
) -> Flags:
    """The transfers that the member at their other end may keep for a later split than ours."""
    held_out = np.zeros(len(split), bool)
    for site, theirs in others.items():
        in_common = held_twice(ledger, [site])
        if PRECEDENCE[theirs.kind] > PRECEDENCE[own.kind]:
            held_out |= in_common
        elif theirs.by_time and own.by_time and ledger.rows.time is not None:
            held_out |= in_common & (split < theirs.of(ledger.rows.time))
    return held_out


def used_earlier(
    ledger: Ledger, split: SplitCodes, earlier: list[EarlierSplit], seed: int
) -> Flags:
    """The validation and test rows that an earlier run may have used in an earlier split."""
    used = np.zeros(len(split), bool)
    for then in earlier:
        if then.site.casefold() == ledger.name.casefold():
            used |= split > _split_then(ledger, then, seed)
        elif ledger.labelled == "edges":
            used |= held_twice(ledger, [then.site]) & (split > _split_then(ledger, then, seed))
    return used


def _split_then(ledger: Ledger, then: EarlierSplit, seed: int) -> NDArray[np.integer]:
    """Each row's split in that run. A row that it did not use counts as a test row."""
    rows, periods = ledger.rows, then.periods
    time = rows.time_or_blank()
    if periods.by_time:
        return periods.of(time)
    if periods.kind == "random":
        drawn = random_split(ledger, periods, then.validation_share, seed)
        return np.where(time > periods.ends[TEST], TEST, drawn)
    is_unchanged = then.fingerprint in (split_fingerprint(ledger), ledger.fingerprint)
    if rows.split is not None and is_unchanged:
        return np.where(rows.split == NO_ONE, TEST, rows.split)
    # The column may have changed since, so only a later row is sure to be new.
    return np.where(time > periods.ends[VALIDATION], TEST, VALIDATION)


def split_fingerprint(ledger: Ledger) -> str:
    """A SHA-256 of the scored rows' keys and their `split` column; empty without one."""
    rows = ledger.rows
    if rows.split is None:
        return ""
    return hashlib.sha256(rows.keys.tobytes() + rows.split.tobytes()).hexdigest()


def split_sketch(ledger: Ledger, sites: list[str]) -> Counts:
    """[splits, buckets]: the transfers with these sites, counted so that two copies cancel.

    Each adds a random sign to a random bucket at its payer's bank, and takes it off at its payee's.
    So the sum over sites holds only what two banks' books disagree on, and the sum of its squares
    estimates how much that is. Without a `split` column, all are in the first row.
    """
    edges = ledger.edges
    is_theirs = ledger.held_by(sites)
    # 1 where we pay one of the sites, -1 where one pays us, and 0 for any other transfer.
    direction = is_theirs[ledger.target].astype(np.int64) - is_theirs[ledger.source]
    sign = np.where(edges.keys % 2 == 1, 1, -1)
    bucket = (edges.keys // 2 % SKETCH_BUCKETS).astype(np.int64)
    split = np.full(len(edges), TRAIN) if edges.split is None else edges.split.astype(np.int64)
    in_a_split = split != NO_ONE
    counts = np.bincount(
        (split * SKETCH_BUCKETS + bucket)[in_a_split],
        weights=(direction * sign)[in_a_split],
        minlength=len(SPLITS) * SKETCH_BUCKETS,
    )
    return counts.astype(np.int64).reshape(len(SPLITS), SKETCH_BUCKETS)


def unmatched_in(total: Counts) -> int:
    """About how many transfers only one bank has as written, from the sum of `split_sketch`."""
    return int(np.square(total.sum(axis=0)).sum())


def split_differently_in(total: Counts) -> int:
    """About how many transfers two banks put in different splits, or 0 if that may be noise.

    `total` is the sum of `split_sketch`, where such a transfer is left over in two rows.
    """
    unmatched = unmatched_in(total)
    estimate = (int(np.square(total).sum()) - unmatched) // 2
    noise = 0.0
    if unmatched:  # two of those in one bucket can look like one that is split differently
        noise = NOISE_DEVIATIONS * (unmatched / np.sqrt(SKETCH_BUCKETS) + 1)
    return estimate if estimate > noise else 0
