"""A class that a setting names as package.module:Name."""

import os
import pkgutil
import sys
from pathlib import Path
from typing import TypeVar

from fedgat_app.errors import Refusal

Base = TypeVar("Base")
FOLDER_VARIABLE = "FEDGAT_PLUGIN_FOLDER"  # the user's folder, for processes that run in another


def load_class(name: str, base: type[Base]) -> type[Base]:
    """From the environment, or else from the user's current folder."""
    if not _is_inside_app(name) and (folder := user_folder()) not in sys.path:
        sys.path.append(folder)
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Refusal(f"{name} cannot be imported: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise Refusal(f"{name} is not a subclass of {base.__module__}.{base.__name__}.")
    return found


def user_folder() -> str:
    return os.environ.get(FOLDER_VARIABLE) or str(Path.cwd())


def check_inside_app(name: str) -> None:
    """In deployment, a setting must not make a machine import code that nobody approved."""
    if ":" in name and not _is_inside_app(name):
        raise Refusal(f"{name} is not inside the approved app, the package {__package__}.")


def _is_inside_app(name: str) -> bool:
    return name.startswith(f"{__package__}.")
