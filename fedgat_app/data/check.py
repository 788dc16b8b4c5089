"""`fedgat check`: what was understood of a site, and what looks like a mistake."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedgat_app.config import Config
from fedgat_app.data.casting import format_time
from fedgat_app.data.ledger import NO_ONE, SPLITS, TEST, TRAIN, Ledger
from fedgat_app.data.metrics import areas
from fedgat_app.data.quantiles import Floats
from fedgat_app.data.reader import read_ledger
from fedgat_app.data.splits import Periods, find_cuts, period_of, split_rows, time_counter

FEW_CASES = 10
GIVEAWAY = 0.995  # the ROC-AUC of one column alone


def check_site(folder: Path) -> list[str]:
    ledger, config = read_ledger(folder), Config()
    periods = _periods_alone(ledger, config)
    split = split_rows(ledger, periods, config.validation_share, config.seed)
    mistakes = [*_label_mistakes(ledger, split), *_column_mistakes(ledger, split)]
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

    others = len(ledger.nodes) - ledger.owned
    yield (
        f"Nodes: {ledger.owned:,} of its own ({ledger.listed.sum():,} in the node table), "
        f"{others:,} at other institutions"
    )
    if len(ledger.edges):
        crossing = np.maximum(ledger.source, ledger.target) >= ledger.owned
        allowed = "allowed" if ledger.policy.exchange else "not allowed"
        yield f"Transfers: {len(ledger.edges):,}, {crossing.mean():.1%} cross-site; exchange {allowed}"
    if span := period_of(ledger.nodes.time, ledger.edges.time):
        yield f"Period: {when(span[0])} to {when(span[1])}"
    for kind, table in (("Node", ledger.nodes), ("Transfer", ledger.edges)):
        for what, names in (("features", table.numbers), ("categories", table.categories)):
            if names:
                shown = ", ".join([*names][:8]) + ", ..." * (len(names) > 8)
                yield f"{kind} {what} ({len(names)}): {shown}"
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
                f"rows without a case are clean, say so in a query: coalesce({name}, '0')."
            )
        elif not positives:
            yield f"'{name}' has no positives, so this site cannot teach or measure it."
        elif positives > negatives and len(ledger.label_names) == 1:
            yield f"Most of '{name}' is positive. Is 1 the fraud, and are clean rows labelled?"
        else:
            for index, part in enumerate(SPLITS):
                if (cases := np.sum(labels[split == index] == 1)) < FEW_CASES:
                    yield f"'{name}' has {cases} {part} positives: too few to rely on."
        if left_out := np.sum(~np.isnan(labels) & (split == NO_ONE)):
            yield f"{left_out:,} rows labelled '{name}' have a blank split, and are not used."
    rows = ledger.rows
    if rows.time is not None and rows.label_time is not None:
        if early := np.sum(rows.label_time < rows.time):
            yield f"{early:,} labels are known before their row's time. They count from that time."


def _column_mistakes(ledger: Ledger, split: NDArray[np.int8]) -> Iterator[str]:
    rows, seen = ledger.rows, (split >= TRAIN) & (split < TEST)  # test labels choose nothing
    numbers = dict(rows.numbers)
    if ledger.labelled == "edges" and ledger.amount is not None:
        numbers[ledger.columns["edges.amount"]] = ledger.amount
    for name, values in numbers.items():
        known = values[(split != NO_ONE) & ~np.isnan(values)]
        if not len(known):
            yield f"'{name}' is blank in every row."
        elif len(known) > 100 and np.ptp(known) == len(known) - 1 == len(np.unique(known)) - 1:
            yield f"'{name}' counts the rows, like an id. It will not carry over to new rows."
    for name, category in rows.categories.items():
        if len(category.values) > max(100, 0.9 * np.sum(split != NO_ONE)):
            yield f"'{name}' has a different value in almost every row, like an id."

    for label, labels in _labels(ledger):
        used = seen & ~np.isnan(labels)
        y = labels[used]
        if min(np.sum(y == 1), np.sum(y == 0)) < FEW_CASES / 2:
            continue
        rankings = {
            name: [np.nan_to_num(values[used], nan=blank) for blank in (-1e300, 1e300)]
            for name, values in numbers.items()
        }
        rankings |= {name: [_rate(c.codes[used], y)] for name, c in rows.categories.items()}
        for name, scores in rankings.items():
            if any(abs((areas(y, s)[1] or 0.5) - 0.5) > GIVEAWAY - 0.5 for s in scores):
                yield (
                    f"'{name}' gives the label '{label}' away. If it is only filled in after "
                    "a case is known, remove it from site.toml."
                )


def _rate(codes: NDArray[np.int32], labels: NDArray[np.float32]) -> Floats:
    """The share of positives among the other rows with the same value; ½ where there are none."""
    others = np.bincount(codes + 1)[codes + 1] - 1
    return (np.bincount(codes + 1, labels)[codes + 1] - labels + 0.005) / (others + 0.01)
