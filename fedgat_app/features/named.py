"""A site's columns before encoding: those it named, and those derived from its books."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Floats, Index
from fedgat_app.config import Config
from fedgat_app.data.ledger import Ledger, Table
from fedgat_app.features.earlier_rows import DAY, HOUR, LabelTimes, Timeline
from fedgat_app.features.encoding import Features

AMOUNT, TIME = "[amount]", "[time]"
HELD_HERE, HOUR_OF_DAY = "[held at this site]", "[hour of the day]"
GROUP_SIZE = "[rows with the same {}]"
PAIR, PAYER, PAYEE = TRANSFER_KEYS = ("payer and payee", "payer", "payee")
COMPARED = 4  # how many of a node table's first features are compared with linked rows'


def named_features(ledger: Ledger, table: Table, config: Config) -> Features:
    """A table's own columns. Names match across sites whatever their letter case."""
    numbers: dict[str, Floats] = {name.casefold(): v for name, v in table.numbers.items()}
    if table is ledger.edges and ledger.amount is not None:
        numbers[AMOUNT] = ledger.amount
    if config.time_feature and table.time is not None:
        numbers[TIME] = table.time
    categories = {name.casefold(): values for name, values in table.categories.items()}
    return Features(len(table), numbers, categories)


def compared_by_default(ledger: Ledger) -> list[str]:
    return [name.casefold() for name in ledger.nodes.numbers][:COMPARED]


def context_features(
    ledger: Ledger, config: Config, usable: NDArray[np.bool_], compared: list[str]
) -> Features:
    """Each scored row's past. Only the labels of `usable` rows are read.

    `compared` names the features of a node table that are set against linked rows'.
    """
    rows, groups = ledger.rows, _groups(ledger, config)
    features = Features(len(rows))
    if rows.time is None:
        for key, group in groups.items():
            size = np.bincount(group + 1)[group + 1]
            features.numbers[GROUP_SIZE.format(key)] = np.where(group >= 0, size, np.nan)
        return features

    has_unit = ledger.clock != "order"
    if has_unit and groups:
        features.numbers[HOUR_OF_DAY] = np.floor(rows.time % DAY / HOUR)

    assert rows.labels is not None
    several, delay = len(ledger.label_names) > 1, config.label_delay * DAY * has_unit
    labels = {
        f" of {name.casefold()}" * several: _label_times(rows, column, usable, delay)
        for name, column in zip(ledger.label_names, rows.labels.T, strict=True)
    }
    values: dict[str, Floats] = {
        name.casefold(): column
        for name, column in rows.numbers.items()
        if name.casefold() in compared
    }
    if ledger.labelled == "edges":
        values = {} if ledger.amount is None else {"amount": ledger.amount}
    timeline = Timeline(rows.time, has_unit)
    for key, group in groups.items():
        features.numbers |= timeline.columns(key, group, values, labels)
    return features


def has_late_cases(ledger: Ledger, config: Config) -> bool:
    """Whether a label is dated later than `label-delay`, which format 1's columns gave away."""
    rows, delay = ledger.rows, config.label_delay * DAY * (ledger.clock != "order")
    if rows.time is None or rows.label_time is None or not _groups(ledger, config):
        return False
    return config.derived_features and bool((rows.label_time > rows.time + delay).any())


def _label_times(rows: Table, label: Floats, usable: NDArray[np.bool_], delay: float) -> LabelTimes:
    """A label is known `delay` after its row, and a case from its own date if it has one.

    Until that date a case must look like any other row, or "old, but not known yet" would mean
    fraud. So where labels have dates, every row is judged after `delay`, whatever its label.
    """
    assert rows.time is not None
    due = np.where(usable, rows.time + delay, np.nan)
    if rows.label_time is None:
        return LabelTimes(np.where(np.isnan(label), np.nan, due), np.where(label == 1, due, np.nan))
    dated = np.maximum(rows.label_time, rows.time)  # a row never sees its own label
    case = np.where(usable & (label == 1), np.where(np.isnan(dated), due, dated), np.nan)
    return LabelTimes(np.fmin(due, case), case)


def _groups(ledger: Ledger, config: Config) -> dict[str, Index]:
    if ledger.labelled == "nodes":
        return {key.casefold(): group for key, group in ledger.links.items()}
    source, target = ledger.source, ledger.target
    pair = pd.factorize(source * (len(ledger.nodes) + 1) + target)[0]
    groups = {PAIR: np.where((source == NO_ONE) | (target == NO_ONE), NO_ONE, pair)}
    # Both banks know all of a pair's past, but only its own knows an account's. With embeddings
    # exchanged, that comes from the owner instead, and both banks compute the same.
    if not config.shares_embeddings:
        groups |= {PAYER: source, PAYEE: target}
    return groups
