"""How many rows share a row's key, in books that have no times to say which came earlier."""

import numpy as np

from fedgat_app.arrays import NO_ONE, Floats
from fedgat_app.features.column import Column, Derived
from fedgat_app.features.family import RowColumn, RowSource

TEMPLATE = "{rows} with the same {key}"


class GroupSize(RowColumn):
    @classmethod
    def compute(cls, source: RowSource) -> Derived:
        if source.ledger.rows.time is not None:
            return {}
        columns: dict[Column, Floats] = {}
        for key, group in source.groups.items():
            size = np.bincount(group + 1)[group + 1]  # moved up by one, for NO_ONE
            columns[cls(TEMPLATE, key=key)] = np.where(group != NO_ONE, size, np.nan)
        return columns

    @classmethod
    def catalogue(cls, keys: list[str]) -> list[Column]:
        return [cls(TEMPLATE, key=key) for key in keys]
