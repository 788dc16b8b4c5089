"""Messages to bytes and back. Only plain values, arrays and the listed types can cross."""

from dataclasses import fields, is_dataclass
from typing import Any

import msgpack
import numpy as np

from fedgat_app.features.encoding import Coding
from fedgat_app.protocol import requests

TYPES: dict[str, Any] = {n: t for n, t in vars(requests).items() if is_dataclass(t)}
TYPES["Coding"] = Coding
TAG = "\0type"  # no column or site can have this name
NUMBERS = "biuf"  # NumPy's kinds of dtype


def pack(value: Any) -> bytes:
    return msgpack.packb(value, default=_plain)


def unpack(data: bytes) -> Any:
    """Raises ValueError, KeyError or TypeError on bytes that `pack` did not make."""
    return msgpack.unpackb(data, object_hook=_typed)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in NUMBERS:
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        return {TAG: "array", "dtype": value.dtype.str, "shape": value.shape, "data": data}
    if isinstance(value, np.generic):
        return value.item()
    if TYPES.get(type(value).__name__) is type(value):
        return {TAG: type(value).__name__} | {f.name: getattr(value, f.name) for f in fields(value)}
    raise TypeError(f"{type(value).__name__} is not part of the protocol")


def _typed(record: dict[str, Any]) -> Any:
    kind = record.pop(TAG, None)
    if kind == "array" and np.dtype(record["dtype"]).kind in NUMBERS:
        return np.frombuffer(record["data"], record["dtype"]).reshape(record["shape"])
    return record if kind is None else TYPES[kind](**record)
