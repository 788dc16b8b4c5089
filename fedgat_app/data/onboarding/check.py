"""`fedgat check`: what was understood of a site, and what looks like a mistake."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fedgat_app.arrays import NO_ONE, Floats
from fedgat_app.config import Config
from fedgat_app.data.ledger import SPLITS, TEST, TRAIN, Ledger
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.data.splits import Periods, find_cuts, period_of, split_rows, time_counter
from fedgat_app.data.times import format_time

FEW_CASES = 10
GIVEAWAY = 0.9  # the correlation with the label of a rule on one column
COMMON = 0.2  # the share of transfers from which an oddity looks like a misread file


def check_site(folder: Path) -> list[str]:
    ledger, config = read_ledger(folder), Config()
    periods = _periods_alone(ledger, config)
    split = split_rows(ledger, periods, config.validation_share, config.seed)
    mistakes = [
        *_label_mistakes(ledger, split),
        *_giveaways(ledger, split),
        *_column_mistakes(ledger, split),
        *_transfer_mistakes(ledger),
    ]
    return [
        f"Site {ledger.name}",
        *(f"  {line}" for line in _summary(ledger, periods, split)),
        *(f"  Note: {note}" for note in ledger.notes),
        *(f"  Warning: {mistake}" for mistake in mistakes),
        *["  No likely mistakes found."] * (not mistakes),
    ]


def _periods_alone(ledger: Ledger, config: Config) -> Periods:
    span = period_of(ledger.rows.time)
    if ledger.rows.split is not None:
        return Periods("column", [], 1)
    cuts = span and find_cuts(time_counter(ledger, []), span, config.validation_share)
    return Periods("per-site", cuts, 1) if cuts else Periods("random", [], 1)


def _summary(ledger: Ledger, periods: Periods, split: NDArray[np.int8]) -> Iterator[str]:
    def when(time: float) -> str:
        return format_time(time, ledger.clock, ledger.time_unit)

    nodes, listed = f"Nodes: {ledger.owned:,}", ledger.listed.sum()
    if listed != ledger.owned:
        nodes += f" ({listed:,} in the node table)"
    if others := len(ledger.nodes) - ledger.owned:
        nodes += f", and {others:,} at other institutions"
    yield nodes
    if len(ledger.edges):
        crossing = np.maximum(ledger.source, ledger.target) >= ledger.owned
        allowed = "allowed"
        if not (ledger.policy.exchange and ledger.policy.allows_vectors(deployed=False)):
            allowed = "not allowed"
        elif not ledger.policy.allows_vectors(deployed=True):
            allowed = "allowed in simulation only, without `vectors = true`"
        yield f"Transfers: {len(crossing):,}, {crossing.mean():.1%} cross-site; exchange {allowed}"
    if span := period_of(ledger.nodes.time, ledger.edges.time):
        yield f"Period: {when(span[0])} to {when(span[1])}"
    for kind, table in (("Node", ledger.nodes), ("Transfer", ledger.edges)):
        for what, names in (("features", table.numbers), ("categories", table.categories)):
            if names:
                yield f"{kind} {what} ({len(names)}): {_some([*names])}"
    if ledger.links:
        yield f"Links: {'; '.join(ledger.links)}"
    if periods.by_time:
        train, validation = map(when, periods.ends)
        yield f"Split, if alone: by time; training until {train}, validation until {validation}"
    elif periods.kind == "column":
        yield "Split: by the split column"
    else:
        yield "Split, if alone: at random, since the labelled rows have no usable times"
    kind = "nodes" if ledger.labelled == "nodes" else "transfers"
    for name, labels in _labels(ledger):
        yield f"Label {name}, on {kind}:"
        for index, part in enumerate(SPLITS):
            y = labels[split == index]
            yield (
                f"  {part:<10} {len(y):>11,} rows {np.sum(y == 1):>9,} positive "
                f"{np.sum(y == 0):>11,} negative {np.isnan(y).sum():>11,} unlabelled"
            )


def _labels(ledger: Ledger) -> Iterator[tuple[str, NDArray[np.float32]]]:
    assert ledger.rows.labels is not None
    return zip(ledger.label_names, ledger.rows.labels.T, strict=True)


def _label_mistakes(ledger: Ledger, split: NDArray[np.int8]) -> Iterator[str]:
    for name, labels in _labels(ledger):
        positives, negatives = np.sum(labels == 1), np.sum(labels == 0)
        if not negatives and positives:
            yield (
                f"'{name}' has no negatives. An empty label means unlabelled, never clean. If "
                f"rows without a case are clean, say so in a query: coalesce(\"{name}\", '0')."
            )
        elif not (positives or negatives):
            yield f"'{name}' is empty. The site can be scored with a federation's model, no more."
        elif not positives:
            yield f"'{name}' has no positives, so this site cannot teach or measure it."
        elif positives > negatives and len(ledger.label_names) == 1:
            yield f"Most of '{name}' is positive. Is 1 the fraud, and are clean rows labelled?"
        else:
            cases = {part: np.sum(labels[split == i] == 1) for i, part in enumerate(SPLITS)}
            if few := [f"{count} in {part}" for part, count in cases.items() if count < FEW_CASES]:
                yield f"'{name}' has too few positives to rely on: {', '.join(few)}."
        if left_out := np.sum(~np.isnan(labels) & (split == NO_ONE)):
            yield f"{left_out:,} rows labelled '{name}' have a blank split, and are not used."
    rows = ledger.rows
    if rows.time is None or rows.label_time is None:
        return
    if early := np.sum(rows.label_time < rows.time):
        yield f"{early:,} labels are known before their row's time. They count from that time."


def _column_mistakes(ledger: Ledger, split: NDArray[np.int8]) -> Iterator[str]:
    rows, used = ledger.rows, split != NO_ONE
    blank = [name for name, category in rows.categories.items() if not category.values]
    for name, values in rows.numbers.items():
        known = values[used & ~np.isnan(values)]
        if not len(known):
            blank.append(name)
        elif len(known) > 100 and np.ptp(known) == len(known) - 1 == len(np.unique(known)) - 1:
            yield f"'{name}' counts the rows, like an id. It will not carry over to new rows."
    if blank:
        yield f"Blank in every row: {_some(blank)}."
    for name, category in rows.categories.items():
        if len(category.values) > max(100, 0.9 * used.sum()):
            yield f"'{name}' has a different value in almost every row, like an id."


def _transfer_mistakes(ledger: Ledger) -> Iterator[str]:
    edges, ends = ledger.edges, np.concatenate([ledger.source, ledger.target])
    if len(edges) and ledger.listed.any() and not ledger.listed[ends[ends != NO_ONE]].any():
        yield "No transfer names an account of [nodes]. Are ids written the same way in both?"
    if ledger.amount is not None and np.sum(ledger.amount < 0) > COMMON * len(edges):
        yield (
            f"{np.mean(ledger.amount < 0):.0%} of amounts are negative. If the sign says who "
            "paid, swap the ends of those rows in a query, and drop the sign."
        )
    if ledger.amount is not None and edges.time is not None:
        between = (ledger.source != NO_ONE) & (ledger.target != NO_ONE)
        keys = edges.keys[between & (np.maximum(ledger.source, ledger.target) < ledger.owned)]
        if (repeats := len(keys) - len(pd.unique(keys))) > COMMON * len(keys):
            yield (
                f"{repeats:,} transfers repeat another's ends, time and amount. A statement lists "
                "a transfer between two own accounts twice: keep one in a query."
            )


def _giveaways(ledger: Ledger, split: NDArray[np.int8]) -> Iterator[str]:
    rows, seen = ledger.rows, (split >= TRAIN) & (split < TEST)  # test labels choose nothing
    numbers = dict(rows.numbers)
    if ledger.labelled == "edges" and ledger.amount is not None:
        numbers[ledger.columns["edges.amount"]] = ledger.amount
    for label, labels in _labels(ledger):
        used = seen & ~np.isnan(labels)
        is_case = labels[used] == 1
        if min(is_case.sum(), (~is_case).sum()) < FEW_CASES / 2:
            continue
        found = [n for n, values in numbers.items() if _one_cut(values[used], is_case) > GIVEAWAY]
        found += [
            name
            for name, category in rows.categories.items()
            if _some_values(category.codes[used], is_case) > GIVEAWAY
        ]
        for name in found:
            yield (
                f"'{name}' gives the label '{label}' away. If it is only filled in after "
                "a case is known, remove it from site.toml."
            )


def _one_cut(values: Floats, is_case: NDArray[np.bool_]) -> float:
    """How well the best rule of the form `value >= x` does, with blanks on either side."""
    cases, others = np.sort(values[is_case]), np.sort(values[~is_case])  # blanks go last
    cuts = np.append(cases, np.nan)
    blanks = np.array([np.isnan(cases).sum(), np.isnan(others).sum()])[:, None]
    below = np.hstack(
        [[np.searchsorted(v, cuts, side) for v in (cases, others)] for side in ("left", "right")]
    )
    below = np.minimum(below, [[len(cases)], [len(others)]] - blanks)
    hits, misses = np.hstack([below, below + blanks])
    return float(np.abs(_correlation(hits, misses, is_case)).max())


def _some_values(codes: NDArray[np.int32], is_case: NDArray[np.bool_]) -> float:
    """How well a row is told by the other rows with its value, so that an id tells nothing."""
    rows, cases = (np.bincount(codes + 1, weights)[codes + 1] for weights in (None, is_case))
    said = 2 * (cases - is_case) > rows - 1
    return float(_correlation(np.sum(said & is_case), np.sum(said & ~is_case), is_case))


def _correlation(hits: ArrayLike, misses: ArrayLike, is_case: NDArray[np.bool_]) -> Floats:
    """Matthews' correlation with the label, of a rule that picks these cases and other rows."""
    cases, total, picked = float(is_case.sum()), len(is_case), np.add(hits, misses, dtype=float)
    spread = np.sqrt(cases * (total - cases) * picked * (total - picked))
    return (np.multiply(hits, total) - picked * cases) / np.maximum(spread, 1)


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)
