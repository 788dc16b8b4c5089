"""A CSV file as cells of text.

The columns' names are known, so nothing is sniffed from the rows: the header is the line that
holds the names, the delimiter is the one that sets them apart, and every later line is a row,
a blank or an error.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fedgat_app.data.read.files import check_shape, read_bytes
from fedgat_app.data.read.text import fold, tidy, unique_names
from fedgat_app.data.spec import FileSpec
from fedgat_app.errors import FedGATError

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 50
MAX_LINE_BYTES = 2**22  # also the block that Arrow parses at a time
TOTAL = re.compile(r"(grand |sub-?)?totals?( ?:| \(.*\)| for .*)?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class CsvLayout:
    """Where a file's rows start and how they are cut."""

    delimiter: str
    header: list[str]
    above: int  # lines above the header
    lines: int  # lines before the first row
    offset: int  # bytes before the first row


@dataclass(frozen=True)
class CsvFile:
    """Enough about a file that has been read to find a row in it again."""

    path: Path
    encoding: str
    layout: CsvLayout

    def line_of(self, row: int) -> int:
        """The line on which a row starts. It reads the file again, so it is for messages."""
        content = _as_utf8(read_bytes(self.path), self.path, self.encoding)
        return next(islice(self.rows(content), row, None), (0, []))[0]

    def rows(self, content: bytes | bytearray, strict: bool = False) -> Iterator[tuple[int, list]]:
        """Each row that is not blank, with the line on which it starts."""
        text = io.TextIOWrapper(io.BytesIO(content[self.layout.offset :]), "utf-8", newline="")
        reader = csv.reader(text, delimiter=self.layout.delimiter, strict=strict)
        line = self.layout.lines + 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield line, cells
                line = self.layout.lines + reader.line_num + 1
        except csv.Error as error:
            raise FedGATError(
                f"{self.path}, line {line}: a quotation mark is not closed where its cell "
                f"ends, or the cell is too long ({error})."
            ) from None


def read_csv(
    content: bytearray, path: Path, form: FileSpec, wanted: set[str], notes: list[str]
) -> tuple[pa.Table, CsvFile]:
    """A file's rows, trimmed, with null for a blank cell. `wanted` are likely column names."""
    text = _as_utf8(content, path, form.encoding)
    layout = _find_layout(text, path, form.header, wanted)
    file = CsvFile(path, form.encoding, layout)
    lines = text.count(b"\n") or text.count(b"\r")
    check_shape(lines - layout.lines, len(layout.header), str(path))
    if layout.above:
        notes.append(f"{path.name}: skipped {layout.above} line(s) above the header.")
    cells = _parse(text, file)
    if b'"' in text:
        _check_quotes(cells, text, file, notes)
        if f'{layout.delimiter} "'.encode() in text:  # Arrow keeps quotes that follow a space
            bare = [pc.replace_substring_regex(each, r'^ +"(.*)" *$', r"\1") for each in cells]
            cells = pa.table(bare, cells.column_names)
    cells = _drop_blank_rows(pa.table([tidy(column) for column in cells], cells.column_names))
    _refuse_furniture(cells, file)
    return cells, file


def _as_utf8(content: bytearray, path: Path, encoding: str) -> bytes | bytearray:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FedGATError(f"{path} is a workbook or a zip archive. Save or unpack it as CSV.")
    try:
        ready = encoding == "utf-8" and _is_utf8(content)
        text = content if ready else content.decode(encoding).encode()
        fault = text.find(b"\0")
    except UnicodeError as error:
        text, fault = content, getattr(error, "start", 0)
    if fault >= 0:
        line = text.count(b"\n", 0, fault) + 1
        raise FedGATError(
            f"{path}, line {line}: this is not {encoding.upper()} text. Save the file as UTF-8, "
            'or name its encoding at the top of site.toml, as in encoding = "windows-1252" '
            'or encoding = "utf-16".'
        )
    return text


def _is_utf8(content: bytearray) -> bool:
    """Checked where it lies: decoding and encoding again would take four times the memory."""
    buffers = [None, pa.py_buffer(np.array([0, len(content)], np.int64)), pa.py_buffer(content)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _find_layout(text: bytes | bytearray, path: Path, headed: bool, wanted: set[str]) -> CsvLayout:
    mark = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
    lines = bytes(text[mark:MAX_LINE_BYTES]).splitlines(keepends=True)
    filled = (number for number, line in enumerate(lines) if line.strip(b" \r\n,;\t|"))
    starts = list(islice(filled, HEADER_WITHIN_LINES if headed else 1))
    if not starts:
        raise FedGATError(f"{path} is empty.")
    best, best_words = None, -1
    best_known: set[str] = set()
    for (above, start), delimiter in product(enumerate(starts), DELIMITERS):
        # A spreadsheet's header cell may hold a line break, so a header can span lines.
        source = (line.decode(errors="replace") for line in lines[start : start + 20])
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error:
            continue
        known = {fold(cell) for cell in cells} & wanted if headed else set()
        words = sum(map(_is_word, cells)) if headed else len(cells)
        # A title may hold a column's name, and so may a row, so a count of names is not enough.
        if known > best_known or (words > best_words and (known or not best_known)):
            end = start + reader.line_num if headed else start
            header = cells if headed else [""] * len(cells)
            best = CsvLayout(delimiter, header, above, end, mark + sum(map(len, lines[:end])))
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


def _parse(text: bytes | bytearray, file: CsvFile) -> pa.Table:
    names = unique_names(file.layout.header)
    body = pa.py_buffer(text).slice(file.layout.offset)
    if not re.compile(rb"[^\r\n]").search(text, file.layout.offset):
        return pa.schema([(name, pa.string()) for name in names]).empty_table()

    def parse(careful: bool) -> pa.Table:
        def skip_if_blank(row: arrow_csv.InvalidRow) -> str:
            return "error" if re.search(rf'[^\s"{file.layout.delimiter}]', row.text) else "skip"

        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                column_names=names,
                block_size=MAX_LINE_BYTES,
                use_threads=not careful and len(body) > MAX_LINE_BYTES,
            ),
            arrow_csv.ParseOptions(
                delimiter=file.layout.delimiter,
                newlines_in_values=b'"' in text,
                invalid_row_handler=skip_if_blank if careful else None,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    # Arrow's threads must not call back into Python, so blank lines of another width than the
    # header's are dealt with in a second try, on this thread.
    for careful in (False, True):
        try:
            return parse(careful)
        except pa.ArrowInvalid as error:
            failure = str(error)[:200]
    for line, cells in file.rows(text):
        if len(cells) != len(names):
            raise FedGATError(
                f"{file.path}, line {line}: the row has {len(cells)} cell(s) where the table has "
                f"{len(names)} columns: {file.layout.delimiter.join(cells)[:80]!r}. "
                "Mend the row, or delete it if it is a footer."
            )
    raise FedGATError(f"{file.path} cannot be read as CSV: {failure}")


def _check_quotes(
    cells: pa.Table, text: bytes | bytearray, file: CsvFile, notes: list[str]
) -> None:
    """Arrow lets a stray quotation mark swallow the lines after it, so look where it might have."""
    for name, column in zip(cells.column_names, cells, strict=True):
        broken = pc.or_(pc.match_substring(column, "\n"), pc.match_substring(column, "\r"))
        if count := pc.sum(broken).as_py():
            for _ in file.rows(text, strict=True):
                pass
            notes.append(f"{file.path.name}: {count:,} cell(s) of {name!r} span several lines.")


def _drop_blank_rows(cells: pa.Table) -> pa.Table:
    if any(column.null_count == 0 for column in cells):
        return cells
    filled = pc.is_valid(cells[0])
    for column in cells.columns[1:]:
        filled = pc.or_(filled, pc.is_valid(column))
    return cells.filter(filled)


def _refuse_furniture(cells: pa.Table, file: CsvFile) -> None:
    """A line of totals or a second header has the width of a row, and would pass for one."""
    if not cells.num_rows:
        return
    last = [column[-1].as_py() for column in cells]
    if None in last and TOTAL.fullmatch(next(cell for cell in last if cell)):
        line = file.line_of(cells.num_rows - 1)
        raise FedGATError(f"{file.path}, line {line}: this is a line of totals. Delete it.")
    repeats = None
    for name, column in zip(file.layout.header, cells, strict=True):
        if name.strip():
            same = pc.equal(column, name.strip())
            repeats = same if repeats is None else pc.and_(repeats, same)
            if not pc.any(repeats).as_py():
                return
    if repeats is None:  # the file has no header
        return
    line = file.line_of(pc.index(repeats, True).as_py())
    raise FedGATError(f"{file.path}, line {line}: the header is repeated here. Delete the line.")
