"""`fedgat check`: what was understood of a site, and what looks like a mistake."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Floats
from fedgat_app.config import Config
from fedgat_app.data.ledger import SPLITS, TEST, TRAIN, Ledger, SplitCodes
from fedgat_app.data.onboarding.giveaways import giveaway_columns
from fedgat_app.data.policy import Policy
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.data.splits import Periods, find_cuts, period_of, split_rows, time_counter
from fedgat_app.data.times import format_time

FEW_CASES = 10
MAX_NAMES_SHOWN = 8
MISREAD_SHARE = 0.2  # the share of transfers from which an oddity looks like a misread file


def check_site(folder: Path) -> list[str]:
    """The lines that `fedgat check` prints for a site: a summary, notes and warnings."""
    ledger, config = read_ledger(folder), Config()
    periods = _periods_alone(ledger, config)
    split = split_rows(ledger, periods, config.validation_share, config.seed)
    mistakes = [
        *_label_mistakes(ledger, split),
        *_giveaway_mistakes(ledger, split),
        *_column_mistakes(ledger, split),
        *_transfer_mistakes(ledger),
    ]
    lines = [
        *_contents_summary(ledger),
        _split_summary(ledger, periods),
        *_label_summary(ledger, split),
        *(f"Note: {note}" for note in ledger.notes),
        *(f"Warning: {mistake}" for mistake in mistakes),
    ]
    if not mistakes:
        lines.append("No likely mistakes found.")
    return [f"Site {ledger.name}", *(f"  {line}" for line in lines)]


def _periods_alone(ledger: Ledger, config: Config) -> Periods:
    """How the site's rows would be split if it trained with no other."""
    if ledger.rows.split is not None:
        return Periods("column", ends=[], window=1)
    span = period_of(ledger.rows.time)
    if span:
        cuts = find_cuts(time_counter(ledger, members=[]), span, config.validation_share)
        if cuts:
            return Periods("per-site", ends=cuts, window=1)
    return Periods("random", ends=[], window=1)


def _contents_summary(ledger: Ledger) -> Iterator[str]:
    """Lines on the site's accounts, transfers, period and columns."""
    nodes = f"Nodes: {ledger.owned:,}"
    listed = ledger.listed.sum()
    if listed != ledger.owned:
        nodes += f" ({listed:,} in the node table)"
    if others := len(ledger.nodes) - ledger.owned:
        nodes += f", and {others:,} at other institutions"
    yield nodes
    if len(ledger.edges):
        crossing = ledger.cross_site()
        allowed = _exchange_status(ledger.policy)
        yield f"Transfers: {len(crossing):,}, {crossing.mean():.1%} cross-site; exchange {allowed}"
    if span := period_of(ledger.nodes.time, ledger.edges.time):
        yield f"Period: {_time_text(ledger, span[0])} to {_time_text(ledger, span[1])}"
    for kind, table in (("Node", ledger.nodes), ("Transfer", ledger.edges)):
        for what, names in (("features", table.numbers), ("categories", table.categories)):
            if names:
                yield f"{kind} {what} ({len(names)}): {_short_list(list(names))}"
    if ledger.links:
        yield f"Links: {'; '.join(ledger.links)}"


def _exchange_status(policy: Policy) -> str:
    if not policy.exchange or not policy.allows_vectors(deployed=False):
        return "not allowed"
    if not policy.allows_vectors(deployed=True):
        return "allowed in simulation only, without `vectors = true`"
    return "allowed"


def _split_summary(ledger: Ledger, periods: Periods) -> str:
    if periods.by_time:
        train, validation = (_time_text(ledger, end) for end in periods.ends)
        return f"Split, if alone: by time; training until {train}, validation until {validation}"
    if periods.kind == "column":
        return "Split: by the split column"
    return "Split, if alone: at random, since the labelled rows have no usable times"


def _label_summary(ledger: Ledger, split: SplitCodes) -> Iterator[str]:
    """For each label, its counts in each split."""
    kind = "nodes" if ledger.labelled == "nodes" else "transfers"
    for name, labels in _labels(ledger):
        yield f"Label {name}, on {kind}:"
        for index, part in enumerate(SPLITS):
            y = labels[split == index]
            yield (
                f"  {part:<10} {len(y):>11,} rows {np.sum(y == 1):>9,} positive "
                f"{np.sum(y == 0):>11,} negative {np.isnan(y).sum():>11,} unlabelled"
            )


def _time_text(ledger: Ledger, time: float) -> str:
    return format_time(time, ledger.clock, ledger.time_unit)


def _labels(ledger: Ledger) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Each label's name and column."""
    assert ledger.rows.labels is not None
    return zip(ledger.label_names, ledger.rows.labels.T, strict=True)


def _label_mistakes(ledger: Ledger, split: SplitCodes) -> Iterator[str]:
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


def _column_mistakes(ledger: Ledger, split: SplitCodes) -> Iterator[str]:
    rows, used = ledger.rows, split != NO_ONE
    blank = [name for name, category in rows.categories.items() if not category.values]
    for name, values in rows.numbers.items():
        known = values[used & ~np.isnan(values)]
        if not len(known):
            blank.append(name)
        elif len(known) > 100 and _is_consecutive(known):
            yield f"'{name}' counts the rows, like an id. It will not carry over to new rows."
    if blank:
        yield f"Blank in every row: {_short_list(blank)}."
    for name, category in rows.categories.items():
        if len(category.values) > max(100, 0.9 * used.sum()):
            yield f"'{name}' has a different value in almost every row, like an id."


def _is_consecutive(values: Floats) -> bool:
    """Whether the values are all different, and span what as many row numbers would."""
    return np.ptp(values) == len(values) - 1 and len(np.unique(values)) == len(values)


def _transfer_mistakes(ledger: Ledger) -> Iterator[str]:
    edges, ends = ledger.edges, np.concatenate([ledger.source, ledger.target])
    if len(edges) and ledger.listed.any() and not ledger.listed[ends[ends != NO_ONE]].any():
        yield "No transfer names an account of [nodes]. Are ids written the same way in both?"
    if ledger.amount is not None and np.sum(ledger.amount < 0) > MISREAD_SHARE * len(edges):
        yield (
            f"{np.mean(ledger.amount < 0):.0%} of amounts are negative. If the sign says who "
            "paid, swap the ends of those rows in a query, and drop the sign."
        )
    if ledger.amount is not None and edges.time is not None:
        between = (ledger.source != NO_ONE) & (ledger.target != NO_ONE)
        keys = edges.keys[between & ~ledger.cross_site()]
        repeats = len(keys) - len(pd.unique(keys))
        if repeats > MISREAD_SHARE * len(keys):
            yield (
                f"{repeats:,} transfers repeat another's ends, time and amount. A statement lists "
                "a transfer between two own accounts twice: keep one in a query."
            )


def _giveaway_mistakes(ledger: Ledger, split: SplitCodes) -> Iterator[str]:
    seen = (split >= TRAIN) & (split < TEST)  # test labels choose nothing
    for label, labels in _labels(ledger):
        used = seen & ~np.isnan(labels)
        is_case = labels[used] == 1
        if min(is_case.sum(), (~is_case).sum()) < FEW_CASES / 2:
            continue
        for name in giveaway_columns(ledger, used, is_case):
            yield (
                f"'{name}' gives the label '{label}' away. If it is only filled in after "
                "a case is known, remove it from site.toml."
            )


def _short_list(names: list[str]) -> str:
    shown = names[:MAX_NAMES_SHOWN]
    if len(names) > MAX_NAMES_SHOWN:
        shown.append("...")
    return ", ".join(shown)
