"""Messages to bytes and back. Only plain values, arrays and the listed types can cross."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from fedgat_app.config import Config
from fedgat_app.data.overlap import EarlierSplit
from fedgat_app.data.splits import Periods
from fedgat_app.errors import FedGATError
from fedgat_app.features.encoding import Coding
from fedgat_app.protocol import clear, envelope, mail, requests
from fedgat_app.protocol.validation import Malformed, checked
from fedgat_app.storage.packing import TAG, from_bytes, plain_from, to_bytes, value_from

Message = TypeVar("Message")
_NAMED = [kind for module in (envelope, requests, clear, mail) for kind in vars(module).values()]
TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*_NAMED, Periods, EarlierSplit, Coding)  # these three are inside others
    if isinstance(kind, type) and is_dataclass(kind)
}


def pack(value: Any) -> bytes:
    """Raises TypeError for what is not part of the protocol."""
    return to_bytes(value, _plain)


def unpack(data: bytes | memoryview) -> Any:
    """Whatever `pack` made, unchecked. Use `read` for what another party sent."""
    return from_bytes(data, _typed)


def read(kind: type[Message], data: bytes | memoryview) -> Message:
    """A message of this type. Raises Malformed for any other bytes."""
    try:
        message = unpack(data)
    except (ValueError, KeyError, TypeError, FedGATError) as error:
        raise Malformed(repr(error)) from None
    checked(kind, message)
    if isinstance(message, envelope.Request) and message.job is not None:
        checked(type(message.job), message.job)
    return message


def _plain(value: Any) -> Any:
    name = type(value).__name__
    if isinstance(value, Config):
        return {TAG: name} | value.settings()
    if TYPES.get(name) is type(value):
        return {TAG: name} | {part.name: getattr(value, part.name) for part in fields(value)}
    return plain_from(value)


def _typed(record: dict[str, Any]) -> Any:
    if record.get(TAG) not in TYPES:
        return value_from(record)
    kind = TYPES[record.pop(TAG)]
    return Config.from_settings(record) if kind is Config else kind(**record)
