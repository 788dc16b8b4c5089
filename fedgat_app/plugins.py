"""A class that a setting names as package.module:Name."""

import pkgutil
from typing import TypeVar

from fedgat_app.errors import Refusal

Base = TypeVar("Base")


def load_class(name: str, base: type[Base]) -> type[Base]:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Refusal(f"{name} cannot be imported: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise Refusal(f"{name} is not a subclass of {base.__module__}.{base.__name__}.")
    return found


def check_inside_app(name: str) -> None:
    """In deployment, a setting must not make a machine import code that nobody approved."""
    if ":" in name and not name.startswith(f"{__package__}."):
        raise Refusal(f"{name} is not inside the approved app, the package {__package__}.")
