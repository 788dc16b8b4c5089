"""Finding a CSV file's header and delimiter.

The columns' names are known, so nothing is sniffed from the rows: the header is the line that
holds the names, and the delimiter is the one that sets them apart.
"""

import codecs
import csv
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from fedgat_app.data.read.text import fold
from fedgat_app.errors import FedGATError

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 50
MAX_HEADER_LINES = 20  # a spreadsheet's header cell may hold a line break
MAX_LINE_BYTES = 2**22  # also the block that Arrow parses at a time


@dataclass(frozen=True)
class CsvLayout:
    """Where a file's rows start and how they are cut."""

    delimiter: str
    header: list[str]  # blank names if the file has no header
    title_lines: int  # lines above the header that are not blank
    lines_before_rows: int
    bytes_before_rows: int


def find_layout(
    text: bytes | bytearray, path: Path, has_header: bool, wanted: set[str]
) -> CsvLayout:
    """The line and delimiter that best show the `wanted` names, or else the most words."""
    bom_size = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    lines = bytes(text[bom_size:MAX_LINE_BYTES]).splitlines(keepends=True)
    filled = (number for number, line in enumerate(lines) if line.strip(b" \r\n,;\t|"))
    starts = list(islice(filled, HEADER_WITHIN_LINES if has_header else 1))
    if not starts:
        raise FedGATError(f"{path} is empty.")
    best, best_words = None, -1
    best_known: set[str] = set()
    for (title_lines, start), delimiter in product(enumerate(starts), DELIMITERS):
        source = (line.decode(errors="replace") for line in lines[start : start + MAX_HEADER_LINES])
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error:
            continue
        if has_header:
            header, end = cells, start + reader.line_num
            known = {fold(cell) for cell in cells} & wanted
            words = sum(map(_is_word, cells))
        else:
            header, end = [""] * len(cells), start
            known = set()
            words = len(cells)
        # A title may hold a column's name, and so may a row, so a count of names is not enough.
        adds_names = known > best_known  # a proper superset
        lacks_names = bool(best_known) and not known
        if adds_names or (words > best_words and not lacks_names):
            best = CsvLayout(
                delimiter=delimiter,
                header=header,
                title_lines=title_lines,
                lines_before_rows=end,
                bytes_before_rows=bom_size + sum(map(len, lines[:end])),
            )
            best_known, best_words = known, words
    if best is None:
        raise FedGATError(f"{path} does not look like a CSV file: its first line is too long.")
    if not best_known and 2 * best_words < len(best.header):
        raise FedGATError(
            f"{path} has no header in its first {HEADER_WITHIN_LINES} lines. If it has none at "
            f'all, add [files."{path.name}"] with header = false to site.toml; its columns are '
            "then column1, column2 and so on."
        )
    return best


def _is_word(cell: str) -> bool:
    return cell.strip()[:1].isalpha()
