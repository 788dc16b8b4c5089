"""A data set's cells rewritten so that any subset of its rows reads the same.

Whether 03/04 is in March, or 1,234 is small, may show only in rows that go to another site.
"""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index
from fedgat_app.data.ledger import Ledger
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.text import as_text, unique_names
from fedgat_app.data.spec import TableSpec
from fedgat_app.data.times import LATEST, format_time


def plain_cells(
    sheet: Sheet, table: TableSpec, ledger: Ledger, order: Index, node_ids: pa.Array
) -> tuple[pa.Table, str]:
    """A table's cells with plain numbers, times and ids, and the name of its id column.

    `order` is each row's index in the ledger's table, and `node_ids` are by the ledger's nodes.
    """
    typed = ledger.table(table.kind)
    roles = {key: sheet.find(name, key) for key, name in table.roles.items()}
    roles.setdefault("id", unused_name(sheet.cells.column_names, "row"))
    columns = {name: as_text(sheet.cells[name]) for name in sheet.cells.column_names}

    numbers = {sheet.find(name, "features"): values for name, values in typed.numbers.items()}
    if "amount" in roles and ledger.amount is not None:
        numbers[roles["amount"]] = ledger.amount
    for name, values in numbers.items():
        if not _reads_as(columns[name], values[order]):
            columns[name] = as_text(pa.array(values[order], from_pandas=True))
    for key, times in (("time", typed.time), ("label-time", typed.label_time)):
        if key in roles and times is not None:
            columns[roles[key]] = _plain_times(times[order], columns[roles[key]], ledger)

    if table.kind == "nodes":
        columns[roles["id"]] = node_ids.take(order)
    else:
        columns[roles["id"]] = typed.ids.take(order)
        for key, end in (("source", ledger.source[order]), ("target", ledger.target[order])):
            columns[roles[key]] = node_ids.take(pa.array(end, mask=end == NO_ONE))
    return pa.table(columns), roles["id"]


def unused_name(columns: list[str], wanted: str) -> str:
    """`wanted`, with a suffix such as .1 if one of the columns has that name."""
    return unique_names([*columns, wanted])[-1]


def _plain_times(times: NDArray[np.float64], written: pa.ChunkedArray, ledger: Ledger) -> pa.Array:
    """A column of times as text. Numbers stay as written if a plain cast reads them right."""
    if ledger.clock == "date":
        return _iso_dates(times)
    if _reads_as(written, times, ledger.time_unit):
        return written
    moments, index = np.unique(times, return_inverse=True)
    text = [format_time(each, ledger.clock, ledger.time_unit) for each in moments]
    return pa.array(text, pa.string(), mask=np.isnan(moments)).take(index)


def _iso_dates(seconds: NDArray[np.float64]) -> pa.Array:
    """Seconds since 1970 as ISO text, without a fraction or a time of day that is zero."""
    micros = pa.array(np.round(seconds * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
    micros = pc.min_element_wise(micros, LATEST // timedelta(microseconds=1), skip_nulls=False)
    text = as_text(micros.cast(pa.timestamp("us")))
    text = pc.replace_substring(text, ".000000", "")
    return pc.replace_substring_regex(text, " 00:00:00$", "")


def _reads_as(text: pa.ChunkedArray, values: NDArray[np.float64], unit: float = 1) -> bool:
    """Whether a plain cast of the text, times `unit`, gives exactly these values."""
    try:
        return np.array_equal(np.asarray(text.cast(pa.float64())) * unit, values, equal_nan=True)
    except pa.ArrowInvalid:
        return False
