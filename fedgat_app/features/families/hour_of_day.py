"""The hour at which a row was made."""

import numpy as np

from fedgat_app.features.column import Column, Derived
from fedgat_app.features.family import RowColumn, RowSource
from fedgat_app.features.wording import SECONDS_IN


class HourOfDay(RowColumn):
    @classmethod
    def compute(cls, source: RowSource) -> Derived:
        time = source.ledger.rows.time
        if time is None or source.ledger.clock == "order":
            return {}
        if not source.groups:  # rows without links get no context at all
            return {}
        return {HOUR_OF_DAY: np.floor(time % SECONDS_IN["days"] / SECONDS_IN["hours"])}

    @classmethod
    def catalogue(cls, keys: list[str]) -> list[Column]:
        return [HOUR_OF_DAY]


HOUR_OF_DAY = HourOfDay("hour of the day")
