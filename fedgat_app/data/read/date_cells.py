"""Columns of text as dates and times, under any order of day, month and year."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgat_app.arrays import spread
from fedgat_app.data.read.cells import is_missing
from fedgat_app.data.read.conventions import MISFIT, CellParser, Doubles, Readings, parse_columns
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.text import as_text, distinct
from fedgat_app.data.spec import TableSpec
from fedgat_app.data.times import DAY_AND_CLOCK, clock_microseconds, day_seconds, pattern_seconds

SAMPLE_CELLS = 1000  # that tell dates from numbers
NUMBER_LIKE = r"^[-+]?(\d*[.,]?\d*([eE][-+]?\d+)?|\d{1,3}([.,' ]\d{3})+([.,]\d+)?)$"
COMPACT_DATE = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
COMPACT_TIME = COMPACT_DATE + r"[T ]?([01]\d|2[0-3])([0-5]\d)([0-5]\d)(Z?)$"
ALL_TWO_DIGITS = r"^\d\d[-/]\d\d[-/]\d\d$"  # any of the three may be the year


def read_dates(sheet: Sheet, columns: list[str], table: TableSpec) -> dict[str, Doubles]:
    """These columns as seconds since 1970, by name. A time with no zone is taken as UTC."""
    if table.date_format:
        problem = f'is not a date with date-format = "{table.date_format}".'
    else:
        problem = (
            "is not a date. Write it as 2026-03-31 or 2026-03-31 14:30, or give its pattern "
            'in site.toml, as in date-format = "%d.%m.%Y %H.%M".'
        )
    readings = partial(_date_readings, date_format=table.date_format)
    return parse_columns(sheet, columns, CellParser("date-format", readings, problem))


def holds_dates(cells: pa.ChunkedArray, table: TableSpec, has_unit: bool) -> bool | None:
    """Whether a time column holds dates rather than numbers; None if it holds nothing."""
    text = as_text(cells).drop_null()
    sample = _without_missing(text[:SAMPLE_CELLS])
    if not len(sample):
        sample = _without_missing(text)[:SAMPLE_CELLS]
    if not len(sample):
        return None
    if _strptime_pattern(table.date_format):
        return True
    numeric = pc.match_substring_regex(sample, NUMBER_LIKE)
    if pc.mean(numeric).as_py() < 0.5:
        return True
    compact = f"{COMPACT_DATE}$|{COMPACT_TIME}"  # 20260331 is a date, unless a unit says otherwise
    return not has_unit and pc.all(pc.match_substring_regex(sample, compact)).as_py()


def _without_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return text.filter(pc.invert(is_missing(text)))


def _strptime_pattern(date_format: str | None) -> str | None:
    """`date-format` if it is a pattern, rather than an order such as "day-first"."""
    return date_format if date_format and "%" in date_format else None


def _date_readings(cells: pa.ChunkedArray, date_format: str | None) -> Readings:
    """A column under each order of day, month and year that it could follow."""
    cells = as_text(cells)
    pattern = _strptime_pattern(date_format)
    if not pattern:
        iso = _iso_seconds(cells)
        if iso is not None:
            return {"iso": iso}
    codes, text = distinct(cells)
    blank = np.asarray(is_missing(text))
    spelled = pc.replace_substring_regex(text, COMPACT_TIME, r"\1-\2-\3 \4:\5:\6")
    halves = pc.extract_regex(spelled, DAY_AND_CLOCK)
    # A ledger has few distinct days and times of day, so Python can afford to read each.
    day_codes, days = distinct(halves.field("day"))
    clock_codes, clocks = distinct(halves.field("clock"))
    clock = np.array([clock_microseconds(each) for each in clocks.to_pylist()])[clock_codes]
    readings = {}
    for order in _possible_orders(days, date_format):
        day = np.array([day_seconds(each, order) for each in days.to_pylist()])[day_codes]
        seconds = (day * 1e6 + clock) / 1e6
        if pattern:
            given = np.array([pattern_seconds(each, pattern) for each in text.to_pylist()])
            seconds = np.where(np.isnan(given), seconds, given)
        seconds[np.isnan(seconds) & ~blank] = MISFIT
        readings[order] = spread(seconds, codes, np.nan)
    return readings


def _iso_seconds(cells: pa.ChunkedArray) -> Doubles | None:
    """Seconds since 1970 if Arrow reads every cell as ISO 8601, all with a zone or all without."""
    for zone in (None, "UTC"):
        try:
            micros = pc.cast(cells, pa.timestamp("us", zone)).cast(pa.int64())
        except pa.ArrowInvalid:
            continue
        return np.asarray(micros) / 1e6
    return None


def _possible_orders(days: pa.Array, date_format: str | None) -> list[str]:
    if date_format:
        return [date_format]
    if pc.any(pc.match_substring_regex(days, ALL_TWO_DIGITS)).as_py():
        return ["day-first", "month-first", "year-first"]
    return ["day-first", "month-first"]
