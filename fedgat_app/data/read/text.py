"""Small operations on column names and on columns of text."""

import hashlib
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, spread

# White space, with the no-break and zero-width kinds that pasted text brings.
SPACES = " \t\r\n\v\f\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"
HASHED_AT_ONCE = 2**16  # as Python objects, texts take several times their size


def fold(name: str) -> str:
    """A column's name without what does not count: letter case and stray spaces."""
    return unicodedata.normalize("NFC", _single_spaced(name)).casefold()


def _single_spaced(name: str) -> str:
    return " ".join(name.strip(SPACES).split())


def lower_case(texts: pa.Array) -> pa.Array:
    """Texts in Unicode's form NFKC and in lower case. Stored runs depend on the result."""
    # Python does what is not ASCII: Arrow's NFKC composes "ü" only from version 26 on.
    not_ascii = pc.invert(pc.string_is_ascii(texts))
    lowered = (
        # Σ is always σ, where `lower` would make it ς at the end of a word.
        unicodedata.normalize("NFKC", text.as_py()).replace("Σ", "σ").lower()
        for text in texts.filter(not_ascii)
    )
    return pc.replace_with_mask(pc.ascii_lower(texts), not_ascii, pa.array(lowered, pa.string()))


def unique_names(header: list[str]) -> list[str]:
    """Tidy names for a header: a second `Account` is `Account.1`, a blank one `column7`."""
    names: dict[str, str] = {}
    repeats: dict[str, int] = {}
    for number, cell in enumerate(header, 1):
        base = _single_spaced(cell) or f"column{number}"
        name = base
        while fold(name) in names:
            repeats[fold(base)] = repeats.get(fold(base), 0) + 1
            name = f"{base}.{repeats[fold(base)]}"
        names[fold(name)] = name
    return list(names.values())


def sql_text(value: str) -> str:
    """Text as an SQL constant."""
    return "'" + value.replace("'", "''") + "'"


def tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without spaces around it, and null where nothing is left."""
    # As signed bytes, spaces and all that is not ASCII are at most 32. Most columns have neither.
    if any(data.min() <= 32 for data in raw_bytes(column)):
        column = pc.utf8_trim(column, SPACES)
    if pc.min(pc.binary_length(column)).as_py() == 0:
        column = pc.if_else(pc.equal(column, ""), None, column)
    return column


def raw_bytes(column: pa.ChunkedArray) -> list[NDArray[np.int8]]:
    """The buffers behind a text column; none for a column of another type.

    They are a quick way to rule out that any cell has some byte.
    """
    if column.type != pa.string():
        return []
    buffers = (chunk.buffers()[2] for chunk in column.chunks)  # after validity and offsets
    return [np.frombuffer(data, np.int8) for data in buffers if data]


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.cast(column, pa.string())


def as_float(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers as float64. By way of text, so that 0.1 stays 0.1."""
    return column if column.type == pa.float64() else as_text(column).cast(pa.float64())


def distinct(column: pa.ChunkedArray | pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """Each cell's index into the distinct values, or NO_ONE where it is null; and those values."""
    encoded = pc.dictionary_encode(column)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return np.asarray(encoded.indices.fill_null(NO_ONE)), encoded.dictionary


def all_different(texts: pa.Array | pa.ChunkedArray) -> bool:
    """Whether no text is blank or repeated."""
    if texts.null_count:
        return False
    # A hash table takes 150 bytes a text, so make a small one for each last byte in turn.
    last, found = distinct(pc.binary_slice(texts.cast(pa.binary()), -1))
    groups = (texts.filter(last == code) for code in range(len(found)))
    return all(len(pc.unique(group)) == len(group) for group in groups)


def ranked(column: pa.ChunkedArray | pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """As `distinct`, with the values sorted, so that the order of the rows does not matter."""
    codes, values = distinct(column)
    order = np.asarray(pc.sort_indices(values))
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    return spread(rank, codes, NO_ONE), values.take(order)


def stable_hashes(texts: pa.Array) -> NDArray[np.uint64]:
    """64 bits of each text's MD5. Stored runs depend on these, so they must never change."""
    hashes = (
        hashlib.md5(text, usedforsecurity=False).digest()
        for start in range(0, len(texts), HASHED_AT_ONCE)
        for text in texts[start : start + HASHED_AT_ONCE].cast(pa.binary()).to_pylist()
    )
    return np.fromiter(hashes, "S8", len(texts)).view("<u8")


def release_arrow_memory() -> None:
    """Hand back what Arrow has freed but keeps, where NumPy and PyTorch cannot use it."""
    pa.default_memory_pool().release_unused()
