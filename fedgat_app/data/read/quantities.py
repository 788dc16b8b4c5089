"""Columns of text as numbers and times, without guessing what 1,234 or 03/04/2026 means.

A column is read, file by file, under each convention that it could follow. If only one fits all
its cells, that is the reading. If several fit and disagree, the table's other cells may show
which convention its author uses; failing that, the user is asked to name it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.arrays import spread
from fedgat_app.data.read.cells import MISSING, YES_OR_NO
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.text import as_float, as_text, distinct, raw_bytes
from fedgat_app.data.spec import TableSpec
from fedgat_app.data.times import DAY_AND_CLOCK, clock_microseconds, day_seconds, pattern_seconds

Floats = NDArray[np.float64]
# A column under each convention: NaN where a cell is blank, MISFIT where it does not fit.
Readings = dict[str, Floats]
MISFIT = np.inf
LARGEST = 1e30  # the models compute in float32

CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN)"
GAP = r"[ \x{a0}\x{2009}\x{202f}]"
NUMBER_LIKE = r"^[-+]?(\d*[.,]?\d*([eE][-+]?\d+)?|\d{1,3}([.,' ]\d{3})+([.,]\d+)?)$"
COMPACT_DATE = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
COMPACT_TIME = COMPACT_DATE + r"[T ]?([01]\d|2[0-3])([0-5]\d)([0-5]\d)(Z?)$"


@dataclass(frozen=True)
class _Question:
    """What differs between reading numbers and reading dates."""

    key: str
    readings: Callable[[pa.ChunkedArray], Readings]
    misfit: str


def read_numbers(sheet: Sheet, columns: list[str], table: TableSpec) -> dict[str, Floats]:
    # Beside semicolons, or numbers with commas, 1.234 may well be a thousand and more.
    commas = sheet.semicolons or any(
        (data == ord(",")).any() for column in columns for data in raw_bytes(sheet.cells[column])
    )
    readings = partial(_number_readings, marks=table.decimal or (".," if commas else "."))
    under = f' with decimal = "{table.decimal}"' if table.decimal else ""
    misfit = (
        f"is not a finite number{under}, within ±{LARGEST:g}. Mend the cell, or empty it if it is "
        "not known."
    )
    return _settle(sheet, columns, _Question("decimal", readings, misfit))


def read_dates(sheet: Sheet, columns: list[str], table: TableSpec) -> dict[str, Floats]:
    """Seconds since 1970. A time with no zone is taken as UTC."""
    misfit = (
        f'is not a date with date-format = "{table.date_format}".'
        if table.date_format
        else "is not a date. Write it as 2026-03-31 or 2026-03-31 14:30, or give its pattern "
        'in site.toml, as in date-format = "%d.%m.%Y %H.%M".'
    )
    question = _Question(
        "date-format", lambda cells: _date_readings(as_text(cells), table.date_format), misfit
    )
    return _settle(sheet, columns, question)


def holds_dates(cells: pa.ChunkedArray, table: TableSpec, has_unit: bool) -> bool | None:
    """Whether a time column holds dates rather than numbers; None if it holds nothing."""
    text = as_text(cells).drop_null()
    sample = text[:1000].filter(pc.invert(_is_missing(text[:1000])))
    sample = sample if len(sample) else text.filter(pc.invert(_is_missing(text)))[:1000]
    if not len(sample):
        return None
    if table.date_format and "%" in table.date_format:
        return True
    numeric = pc.match_substring_regex(sample, NUMBER_LIKE)
    if pc.mean(numeric).as_py() < 0.5:
        return True
    compact = f"{COMPACT_DATE}$|{COMPACT_TIME}"  # 20260331 is a date, unless a unit says otherwise
    return not has_unit and pc.all(pc.match_substring_regex(sample, compact)).as_py()


def _settle(sheet: Sheet, columns: list[str], question: _Question) -> dict[str, Floats]:
    results = {column: np.empty(len(sheet)) for column in columns}
    shown: dict[str, set[str]] = {}
    unsettled = []
    for column, result in results.items():
        # A query's columns may come from files with different authors.
        author = column if sheet.from_query else ""
        for rows in sheet.spans():
            readings = question.readings(sheet.cells[column][rows])
            fitting = {name: each for name, each in readings.items() if not np.isinf(each).any()}
            if not fitting:
                row, problem = _blame(readings, question)
                raise sheet.error(rows.start + row, column, problem)
            first, *others = fitting.values()
            result[rows] = first
            differs = [np.nan_to_num(first) != np.nan_to_num(other) for other in others]
            if np.any(differs):
                row = rows.start + int(np.argmax(np.any(differs, axis=0)))
                unsettled.append((column, author, rows, row, fitting))
            elif len(fitting) == 1 < len(readings):
                shown.setdefault(author, set()).update(fitting)
    for column, author, rows, row, fitting in unsettled:
        evidence = shown.get(author, set())
        if len(evidence) != 1 or not evidence <= fitting.keys():
            choices = " or ".join(f'{question.key} = "{name}"' for name in fitting)
            problem = f"can be read in more than one way. Put {choices} at the top of site.toml."
            raise sheet.error(row, column, problem)
        results[column][rows] = fitting[min(evidence)]
    return results


def _blame(readings: Readings, question: _Question) -> tuple[int, str]:
    """The cell to name when no convention fits a whole column, and what to say of it."""
    misfits = np.isinf(list(readings.values()))
    if misfits.all(axis=0).any():
        return int(misfits.all(axis=0).argmax()), question.misfit
    usual = int(misfits.sum(axis=1).argmin())
    return int(misfits[usual].argmax()), (
        f'does not fit {question.key} = "{list(readings)[usual]}", which the rest of the column '
        "follows. Write them all in one way."
    )


def _is_missing(text: pa.Array | pa.ChunkedArray) -> pa.Array:
    return pc.is_in(pc.utf8_lower(text), pa.array(MISSING))


def _floats(cells: pa.Array | pa.ChunkedArray) -> Floats:
    values = np.asarray(pc.cast(cells, pa.float64()))
    return np.where(np.abs(values) > LARGEST, MISFIT, values + 0.0)  # adding turns -0 into 0


def _number_readings(cells: pa.ChunkedArray, marks: str) -> Readings:
    if cells.type != pa.string():
        return {".": _floats(as_float(cells))}
    if marks == ".":
        try:
            return {".": _floats(cells)}
        except pa.ArrowInvalid:
            pass
    codes, text = distinct(cells)
    text = pc.if_else(_is_missing(text), None, text)
    answers = pc.index_in(pc.utf8_lower(text), pa.array(list(YES_OR_NO)))
    if answers.null_count == text.null_count:
        return {
            ".": spread(_floats(pa.array(list(YES_OR_NO.values())).take(answers)), codes, np.nan)
        }
    text = _bare_number(text)
    return {mark: spread(_under_mark(text, mark), codes, np.nan) for mark in marks}


def _bare_number(text: pa.Array) -> pa.Array:
    """Numbers without their currency, and with (5), 5- and the like as -5."""
    if not pc.any(pc.match_substring_regex(text, r"[^\d.,-]|-$")).as_py():
        return text
    for pattern, replacement in (
        (f"{GAP}*{CURRENCY}{GAP}*", "\0"),
        (r"^([-+(−]?)\x00|\x00([-)]?)$", r"\1\2"),
        (r"^\((.*)\)$|^(.*\d)-$|^[−–](.*)$", r"-\1\2\3"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _under_mark(text: pa.Array, mark: str) -> Floats:
    group = rf"(?:[{',' if mark == '.' else '.'}'’]|{GAP})"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"  # or lakhs
    whole = whole if mark == "." else whole.replace(",\\d", "\\.\\d")
    fits = pc.match_substring_regex(
        text, rf"^[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"
    )
    plain = pc.replace_substring(pc.replace_substring_regex(text, group, ""), mark, ".")
    return _floats(pc.if_else(fits, plain, str(MISFIT)))


def _date_readings(cells: pa.ChunkedArray, date_format: str | None) -> Readings:
    pattern = date_format if date_format and "%" in date_format else None
    for zone in () if pattern else (None, "UTC"):
        try:
            micros = pc.cast(cells, pa.timestamp("us", zone)).cast(pa.int64())
        except pa.ArrowInvalid:
            continue
        return {"iso": np.asarray(micros) / 1e6}
    codes, text = distinct(cells)
    blank = np.asarray(_is_missing(text))
    spelled = pc.replace_substring_regex(text, COMPACT_TIME, r"\1-\2-\3 \4:\5:\6")
    halves = pc.extract_regex(spelled, DAY_AND_CLOCK)
    # A ledger has few distinct days and times of day, so Python can afford to read each.
    day_codes, days = distinct(halves.field("day"))
    clock_codes, clocks = distinct(halves.field("clock"))
    clock = np.array([clock_microseconds(each) for each in clocks.to_pylist()])[clock_codes]
    orders = [date_format] if date_format else ["day-first", "month-first"]
    if (
        not date_format
        and pc.any(pc.match_substring_regex(days, r"^\d\d[-/]\d\d[-/]\d\d$")).as_py()
    ):
        orders.append("year-first")
    readings = {}
    for order in orders:
        day = np.array([day_seconds(each, order) for each in days.to_pylist()])[day_codes]
        seconds = (day * 1e6 + clock) / 1e6
        if pattern:
            given = np.array([pattern_seconds(each, pattern) for each in text.to_pylist()])
            seconds = np.where(np.isnan(given), seconds, given)
        seconds[np.isnan(seconds) & ~blank] = MISFIT
        readings[order] = spread(seconds, codes, np.nan)
    return readings
