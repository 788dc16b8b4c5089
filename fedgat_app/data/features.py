"""A site's columns before encoding: those it named, and those derived from its books."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgat_app.config import Config
from fedgat_app.data.encoding import Features
from fedgat_app.data.events import Floats
from fedgat_app.data.ledger import NO_ONE, Ledger, Table
from fedgat_app.data.running import DAY, HOUR, Timeline
from fedgat_app.models.graph import Index

AMOUNT, TIME = "[amount]", "[time]"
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


def context_features(ledger: Ledger, config: Config, usable: NDArray[np.bool_]) -> Features:
    """Each scored row's past. Only the labels of `usable` rows are read."""
    rows, groups = ledger.rows, _groups(ledger, config)
    features = Features(len(rows))
    if rows.time is None:
        for key, group in groups.items():
            size = np.bincount(group + 1)[group + 1]
            features.numbers[f"[rows with the same {key}]"] = np.where(group >= 0, size, np.nan)
        return features

    has_unit = ledger.clock != "order"
    if has_unit and groups:
        features.numbers["[hour of the day]"] = np.floor(rows.time % DAY / HOUR)
    known_at = rows.time + config.label_delay * DAY * has_unit
    if rows.label_time is not None:
        known_at = np.where(np.isnan(rows.label_time), known_at, rows.label_time)
    known_at = np.maximum(known_at, rows.time)  # a row never sees its own label

    assert rows.labels is not None
    several = len(ledger.label_names) > 1
    labels = {
        f" of {name.casefold()}" * several: np.where(usable, column, np.float32("nan"))
        for name, column in zip(ledger.label_names, rows.labels.T, strict=True)
    }
    compared: dict[str, Floats] = {n.casefold(): v for n, v in [*rows.numbers.items()][:COMPARED]}
    if ledger.labelled == "edges":
        compared = {} if ledger.amount is None else {"amount": ledger.amount}
    timeline = Timeline(rows.time, has_unit)
    for key, group in groups.items():
        features.numbers |= timeline.columns(key, group, compared, labels, known_at)
    return features


def _groups(ledger: Ledger, config: Config) -> dict[str, Index]:
    if ledger.labelled == "nodes":
        return {key.casefold(): group for key, group in ledger.links.items()}
    source, target = ledger.source, ledger.target
    pair = pd.factorize(source * (len(ledger.nodes) + 1) + target)[0]
    groups = {"payer and payee": np.where((source == NO_ONE) | (target == NO_ONE), NO_ONE, pair)}
    # Both banks know all of a pair's past, but only its own knows an account's. With embeddings
    # exchanged, that comes from the owner instead, and both banks compute the same.
    if not config.shares_embeddings:
        groups |= {"payer": source, "payee": target}
    return groups
