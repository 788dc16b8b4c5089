"""Columns of text as labels, splits, ids and categories."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, spread
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION, Category, SplitCodes
from fedgat_app.data.read.sheet import Sheet
from fedgat_app.data.read.text import as_text, distinct, lower_case, ranked
from fedgat_app.errors import FedGATError

# What programs write for a missing number, time or label. In ids and categories these are text.
MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "–", "—")
YES_OR_NO = dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0)
YES_OR_NO |= dict.fromkeys(("0", "false", "f", "no", "n"), 0.0)
SPLIT_WORDS = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
SPLIT_WORDS |= dict.fromkeys(("validation", "validate", "valid", "val", "dev"), VALIDATION)


def is_missing(text: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Which cells hold one of the words for a missing value."""
    return pc.is_in(pc.utf8_lower(text), pa.array(MISSING))


def read_label(sheet: Sheet, column: str) -> NDArray[np.float32]:
    """A column of labels as 1, 0, or NaN where not known."""
    # "None" and a dash could as well mean "no fraud" as "not known".
    blanks = {word: np.nan for word in MISSING if word not in ("none", "-", "–", "—")}
    problem = (
        "is not a label. Labels are 1, yes or true; 0, no or false; or empty where not known. "
        "Other codes can be turned into these with a CASE in `query`."
    )
    return _look_up(sheet, column, YES_OR_NO | blanks, np.nan, problem).astype(np.float32)


def read_split(sheet: Sheet, column: str) -> SplitCodes:
    """A column of splits as indices into SPLITS, or NO_ONE where blank."""
    words = dict.fromkeys(MISSING, NO_ONE) | SPLIT_WORDS
    problem = "is not train, validation, test or empty."
    return _look_up(sheet, column, words, NO_ONE, problem).astype(np.int8)


def read_ids(sheet: Sheet, column: str) -> pa.ChunkedArray:
    """A column of ids as text. A column of floating-point numbers is refused."""
    cells = sheet.cells[column]
    if pa.types.is_floating(cells.type) and cells.null_count < len(cells):
        raise FedGATError(
            f"{sheet.title}: column {column!r} holds ids as floating-point numbers or fractions, "
            "which lose digits and leading zeros. Keep the column as text."
        )
    return as_text(cells)


def read_category(sheet: Sheet, column: str) -> Category:
    """A column as a category, in which spellings that normalise alike are one value."""
    codes, written = distinct(as_text(sheet.cells[column]))
    merged, values = ranked(_normalised(written))
    # Each value is shown in the first of its spellings, in sorted order.
    order = np.asarray(pc.sort_indices(written))
    _, first = np.unique(merged[order], return_index=True)
    spellings = written.take(order[first]).to_pylist()
    return Category(spread(merged, codes, NO_ONE), values.to_pylist(), spellings)


def read_link(sheet: Sheet, columns: list[str]) -> Index:
    """Each row's group: rows equal on all the columns share one, and a blank is in none."""
    groups = np.zeros(len(sheet), np.int64)
    for column in columns:
        codes, written = distinct(as_text(sheet.cells[column]))
        merged, _ = ranked(_normalised(written))
        codes = spread(merged, codes, NO_ONE)
        filled = (groups != NO_ONE) & (codes != NO_ONE)
        pairs = groups[filled] * len(written) + codes[filled]
        groups[~filled] = NO_ONE
        groups[filled] = np.unique(pairs, return_inverse=True)[1]
    return groups


def _normalised(values: pa.Array) -> pa.Array:
    """Values without differences that come from typing or saving: case, spaces, 7.0."""
    lower = pc.replace_substring_regex(lower_case(values), r"\s+", " ")
    return pc.replace_substring_regex(lower, r"^(-?\d+)[.,]0{1,2}$", r"\1")


def _look_up(
    sheet: Sheet, column: str, words: Mapping[str, float], blank: float, problem: str
) -> NDArray[np.float64]:
    """Each cell's value in `words`, or `blank`. Any other word is refused with `problem`."""
    codes, written = distinct(as_text(sheet.cells[column]))
    plain = pc.replace_substring_regex(pc.utf8_lower(written), r"^([01])[.,]0+$", r"\1")
    found = np.asarray(pc.index_in(plain, pa.array(list(words))).fill_null(NO_ONE))
    unknown = np.flatnonzero(found == NO_ONE)
    if len(unknown):
        row = int(np.argmax(codes == unknown[0]))
        raise sheet.error(row, column, problem)
    return spread(np.array(list(words.values()), np.float64)[found], codes, blank)
