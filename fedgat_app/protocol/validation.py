"""Checking a value against its declared type, all the way down."""

from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

Value = TypeVar("Value")
RULES = ConfigDict(
    strict=True, extra="forbid", revalidate_instances="always", arbitrary_types_allowed=True
)


class Malformed(ValueError):
    """What is wrong with a message. It may quote the message, so it never leaves the machine."""


def checked(kind: Any, value: Value) -> Value:
    """The value itself, if it is of that type. Nothing is converted. Raises Malformed."""
    try:
        _adapter(kind).validate_python([value])
    except ValidationError as error:
        raise Malformed(str(error)) from None
    return value


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # In a list, because pydantic takes rules for a dataclass only from what contains it.
    return TypeAdapter(list[kind], config=RULES)
