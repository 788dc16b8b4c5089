"""Arrow's typed columns, from Parquet or a query, as the cells that a CSV file would give."""

import pyarrow as pa
import pyarrow.compute as pc

from fedgat_app.data.read.text import as_float, as_text, tidy, unique_names

# For fixed-point columns without fractions: a number to a query, and exact as an id.
WHOLE = pa.decimal128(38, 0)
# Control characters, other than padding at the end, show that bytes are not text.
NOT_TEXT = r"[\x01-\x08]|\x00[^\x00]"
UUID_HYPHENS = (8, 13, 18, 23)  # their places in the finished text
UUIDS_AT_ONCE = 2**16  # as Python objects, they take several times their size
LeftOut = dict[str, str]  # the name of a column that has no cells -> why, for the user


def as_cells(table: pa.Table, title: str, notes: list[str]) -> tuple[pa.Table, LeftOut]:
    """A table's cells, and the columns that have none, such as lists.

    Remarks for the user, each starting with `title`, are added to `notes`.
    """
    columns, left_out = {}, {}
    names = unique_names(table.column_names)
    for name, field, column in zip(names, table.schema, table.columns, strict=True):
        try:
            columns[name] = _column_cells(column)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            left_out[name] = (
                f"{title}: column {name!r} is left out, since its values ({str(field.type)[:60]}) "
                "are neither text, numbers nor dates. A `query` can convert them: use "
                "read_parquet for a file, and ::varchar or hex()."
            )
        if pa.types.is_duration(field.type) or _is_pandas_period(field):
            notes.append(f"{title}: column {name!r} ({field.type}) is read as a count of its unit.")
    notes.extend(left_out.values())
    return pa.table(columns), left_out


def uuid_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Sixteen bytes a cell, written as 550e8400-e29b-41d4-a716-446655440000."""
    chunks = []
    for batch in pa.table({"uuid": column.cast(pa.binary(16))}).to_batches(UUIDS_AT_ONCE):
        digits = [None if uuid is None else uuid.hex() for uuid in batch["uuid"].to_pylist()]
        chunks.append(pa.array(digits, pa.string()))
    text = pa.chunked_array(chunks, pa.string())
    for place in UUID_HYPHENS:
        text = pc.binary_replace_slice(text, place, place, "-")
    return text


def timestamp_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Timestamps as text in the column's own zone, or in UTC where that would not read back."""
    if column.type.tz in (None, "UTC"):
        return as_text(column)
    utc = column.cast(pa.timestamp(column.type.unit, "UTC"))
    local = pc.local_timestamp(column)
    # Old offsets have seconds, which the text drops, and an offset can lead to the year 10000.
    reads_back = pc.and_(
        pc.equal(pc.second(local), pc.second(utc)),
        pc.is_in(pc.year(local), pa.array(range(1, 10_000))),
    )
    return pc.if_else(reads_back, as_text(column), as_text(utc))


def _column_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """One column's cells. It raises one of Arrow's errors if the values have no text."""
    kind = column.type
    # Fractions stay numbers: text would hide an id's lost digits and make 1.234 ambiguous.
    if kind in (pa.float16(), pa.float64()):
        return column.cast(pa.float64())
    if kind == pa.float32():
        return as_float(column)
    if pa.types.is_decimal(kind) and kind.scale > 0:
        try:
            return column.cast(WHOLE)
        except pa.ArrowInvalid:  # it has fractions
            return as_float(column)
    if kind == pa.uuid():
        return uuid_text(column)
    if pa.types.is_timestamp(kind):
        return timestamp_text(column)
    text = as_text(column)
    text.validate(full=True)
    if "binary" in str(kind) and pc.any(pc.match_substring_regex(text, NOT_TEXT)).as_py():
        raise pa.ArrowInvalid("not text")
    return tidy(text)


def _is_pandas_period(field: pa.Field) -> bool:
    """Whether a column holds pandas' periods.

    Arrow says so in the type once pandas has used one, and until then in the metadata.
    """
    return "pandas.period" in f"{field.type} {field.metadata}"
