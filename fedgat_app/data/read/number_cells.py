"""Columns of text as numbers, under either decimal mark."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgat_app.arrays import spread
from fedgat_app.data.read.cells import YES_OR_NO, is_missing
from fedgat_app.data.read.conventions import MISFIT, CellParser, Doubles, Readings, parse_columns
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.text import as_float, distinct, raw_bytes
from fedgat_app.data.spec import TableSpec

LARGEST = 1e30  # the models compute in float32
CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN)"
GAP = r"[ \x{a0}\x{2009}\x{202f}]"


def read_numbers(sheet: Sheet, columns: list[str], table: TableSpec) -> dict[str, Doubles]:
    """These columns as numbers, by name. A blank is NaN."""
    if table.decimal:
        marks = table.decimal
    elif sheet.semicolons or any(_has_comma(sheet.cells[column]) for column in columns):
        # Beside semicolons, or numbers with commas, 1.234 may well be a thousand and more.
        marks = ".,"
    else:
        marks = "."
    under = f' with decimal = "{table.decimal}"' if table.decimal else ""
    problem = (
        f"is not a finite number{under}, within ±{LARGEST:g}. Mend the cell, or empty it if it is "
        "not known."
    )
    parser = CellParser("decimal", partial(_number_readings, marks=marks), problem)
    return parse_columns(sheet, columns, parser)


def _has_comma(cells: pa.ChunkedArray) -> bool:
    return any((data == ord(",")).any() for data in raw_bytes(cells))


def _number_readings(cells: pa.ChunkedArray, marks: str) -> Readings:
    """A column under each decimal mark. Typed numbers, and yes or no, have just one reading."""
    if cells.type != pa.string():
        return {".": _as_doubles(as_float(cells))}
    if marks == ".":
        try:
            return {".": _as_doubles(cells)}
        except pa.ArrowInvalid:
            pass
    codes, text = distinct(cells)
    text = pc.if_else(is_missing(text), None, text)
    answers = pc.index_in(pc.utf8_lower(text), pa.array(list(YES_OR_NO)))
    if answers.null_count == text.null_count:  # every cell is a yes, a no or blank
        values = _as_doubles(pa.array(list(YES_OR_NO.values())).take(answers))
        return {".": spread(values, codes, np.nan)}
    text = _bare_number(text)
    return {mark: spread(_under_mark(text, mark), codes, np.nan) for mark in marks}


def _as_doubles(cells: pa.Array | pa.ChunkedArray) -> Doubles:
    """Plain numbers as float64, with MISFIT for those beyond LARGEST."""
    values = np.asarray(pc.cast(cells, pa.float64()))
    return np.where(np.abs(values) > LARGEST, MISFIT, values + 0.0)  # adding turns -0 into 0


def _bare_number(text: pa.Array) -> pa.Array:
    """Numbers without their currency, and with (5), 5- and the like as -5."""
    if not pc.any(pc.match_substring_regex(text, r"[^\d.,-]|-$")).as_py():
        return text
    # A currency becomes NUL, which is dropped at either end. One in the middle stays a misfit.
    text = pc.replace_substring_regex(text, f"{GAP}*{CURRENCY}{GAP}*", "\0")
    text = pc.replace_substring_regex(text, r"^([-+(−]?)\x00|\x00([-)]?)$", r"\1\2")
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$|^[−–](.*)$", r"-\1\2\3")


def _under_mark(text: pa.Array, mark: str) -> Doubles:
    """Numbers read with this decimal mark, and MISFIT for those that cannot be."""
    other_mark = "," if mark == "." else "."
    separator = rf"(?:[{other_mark}'’]|{GAP})"
    thousands = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"  # 1,234,567
    lakhs = rf"[1-9]\d?(?:[{other_mark}]\d\d)+[{other_mark}]\d{{3}}"  # 12,34,567
    whole = rf"(?:\d+|{thousands}|{lakhs})"
    number = rf"^[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"
    fits = pc.match_substring_regex(text, number)
    plain = pc.replace_substring(pc.replace_substring_regex(text, separator, ""), mark, ".")
    return _as_doubles(pc.if_else(fits, plain, str(MISFIT)))
