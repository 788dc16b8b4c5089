"""Plain values and arrays of numbers as MessagePack bytes, and back. Never pickle."""

from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

TAG = "\0type"  # marks a record that is not a plain map; no column or site can have this name
NUMBERS = "biuf"  # NumPy's kinds of dtype


def plain_from(value: Any) -> Any:
    """What MessagePack stores for an array or a NumPy number."""
    if isinstance(value, np.ndarray) and value.dtype.kind in NUMBERS:
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        return {TAG: "array", "dtype": value.dtype.str, "shape": value.shape, "data": data}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{type(value).__name__} cannot be packed")


def value_from(record: dict[str, Any]) -> Any:
    """The array that a record stands for, read-only; or a plain map as it is."""
    if TAG not in record:
        return record
    if record[TAG] != "array" or np.dtype(record["dtype"]).kind not in NUMBERS:
        raise ValueError("an unknown kind of record")
    return np.frombuffer(record["data"], record["dtype"]).reshape(record["shape"])


def to_bytes(value: Any, plain: Callable[[Any], Any] = plain_from) -> bytes:
    return msgpack.packb(value, default=plain)


def from_bytes(data: bytes | memoryview, typed: Callable[[Any], Any] = value_from) -> Any:
    """Raises ValueError, KeyError or TypeError on bytes that `to_bytes` did not make."""
    return msgpack.unpackb(data, object_hook=typed)
