"""A class that a setting names as package.module:Name, and its own settings."""

import difflib
import os
import pkgutil
import sys
from pathlib import Path
from typing import Any, TypeVar

from fedgat_app.config import PLUGIN_FIELDS, Config, names_plugin, parse_value, suggestion
from fedgat_app.errors import FedGATError, Refusal

Base = TypeVar("Base")
FOLDER_VARIABLE = "FEDGAT_PLUGIN_FOLDER"  # the user's folder, for processes that run in another


def load_class(name: str, base: type[Base]) -> type[Base]:
    """Import the subclass of `base` that `name` gives as package.module:Name.

    It comes from the environment, or else from the user's current folder.
    """
    if not _is_inside_app(name) and user_folder() not in sys.path:
        sys.path.append(user_folder())
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Refusal(f"{name} cannot be imported: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise Refusal(f"{name} is not a subclass of {base.__module__}.{base.__name__}.")
    return found


def settings_of(kind: type, config: Config, prefix: str) -> dict[str, Any]:
    """A class's own settings by name: its `SETTINGS`, with what the user gave on top.

    Args:
        kind: The class. Each default in its `SETTINGS` also gives that setting's type.
        config: The run's settings.
        prefix: "model" or "strategy", which is what its keys start with.

    Raises:
        Refusal: For a name that the class does not declare, or a value of another type.
    """
    owner = getattr(config, prefix)
    settings = dict(getattr(kind, "SETTINGS", {}))
    for name, default in settings.items():
        if type(default) not in (bool, int, float, str):
            raise Refusal(f"{owner}: SETTINGS['{name}'] must be a bool, int, float or str.")
    for name, value in config.plugin_settings(prefix).items():
        key = f"{prefix}.{name}"
        if name not in settings:
            advice = _advice(name, list(settings), prefix)
            raise Refusal(f"The {prefix} {owner} has no setting '{key}'.{advice}")
        try:
            settings[name] = parse_value(key, value, type(settings[name]))
        except FedGATError as error:
            raise Refusal(str(error)) from None
    return settings


def check_settings(config: Config) -> None:
    """Refuse now the plug-in settings that the model or the strategy would refuse when built."""
    for prefix in PLUGIN_FIELDS:
        if config.plugin_settings(prefix):
            name = getattr(config, prefix)
            kind = load_class(name, object) if names_plugin(name) else object  # no SETTINGS
            settings_of(kind, config, prefix)


def _advice(name: str, declared: list[str], prefix: str) -> str:
    """What to tell a user who set `name`, which is not among those `declared`."""
    if not declared:
        return suggestion(name, Config().settings()) or " It declares no SETTINGS of its own."
    keys = [f"{prefix}.{each}" for each in declared]
    near = difflib.get_close_matches(name, declared, n=1)  # with the prefix, all would be near
    return f" Did you mean '{prefix}.{near[0]}'?" if near else f" It has {', '.join(keys)}."


def user_folder() -> str:
    """The folder that the user's command ran in."""
    return os.environ.get(FOLDER_VARIABLE) or str(Path.cwd())


def check_inside_app(name: str) -> None:
    """Refuse a plug-in from outside this package.

    In deployment, a setting must not make a machine import code that nobody approved.
    """
    if names_plugin(name) and not _is_inside_app(name):
        raise Refusal(f"{name} is not inside the approved app, the package {__package__}.")


def _is_inside_app(name: str) -> bool:
    return name.startswith(f"{__package__}.")
