"""TOML that a user wrote, with a message for each way in which it can be wrong."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedgat_app.errors import FedGATError

MAX_TOML_BYTES = 2**20
MAX_CHOICES_SHOWN = 15


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file's content. One that is too large or malformed is refused with the reason."""
    if path.stat().st_size > MAX_TOML_BYTES:
        raise FedGATError(f"{path} is larger than the limit of 1 MiB.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise FedGATError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, RecursionError, tomllib.TOMLDecodeError) as error:
        raise FedGATError(f"{path} cannot be read as TOML: {error}") from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists some."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]!r}?"
    if not by_lower:
        return "Choose from nothing."
    shown = [repr(choice[:40]) for choice in list(by_lower.values())[:MAX_CHOICES_SHOWN]]
    if len(by_lower) > MAX_CHOICES_SHOWN:
        shown.append("...")
    return f"Choose from {', '.join(shown)}."


class Section:
    """A TOML table whose values are checked as they are taken.

    `where` starts each message. A key that is not in `known` is refused, unless that is None.
    """

    def __init__(self, values: dict[str, Any], where: str, known: tuple[str, ...] | None) -> None:
        self.values, self.where = values, where
        for key in values:
            if known is not None and key not in known:
                raise self.error(f"{key!r} is not a known key. {suggestion(key, known)}")

    def error(self, message: str) -> FedGATError:
        return FedGATError(f"{self.where} {message}")

    def section(self, key: str, known: tuple[str, ...] | None) -> "Section":
        """The table under `key`, which is empty if absent."""
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            raise self.error(f"`{key}` must be a table, as in [{key}].")
        return Section(values, f"{self.where} [{key}]", known)

    def text(self, key: str) -> str | None:
        """Text without spaces around it, or None if the key is absent."""
        value = self.values.get(key)
        if value is None:
            return None
        if not is_text(value):
            raise self.error(f"`{key}` must be text in quotes, not {value!r}.")
        return value.strip()

    def flag(self, key: str, default: bool) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            raise self.error(f"`{key}` must be true or false, without quotes, not {value!r}.")
        return value

    def optional_flag(self, key: str) -> bool | None:
        """True or false, or None if the key is absent."""
        return self.flag(key, default=False) if key in self.values else None

    def whole_number(self, key: str, least: int, most: int | None = None) -> int | None:
        """A whole number within these bounds, or None if the key is absent."""
        value = self.values.get(key)
        if value is None:
            return None
        is_whole = type(value) is int  # `isinstance` would take true and false too
        if not is_whole or value < least or (most is not None and value > most):
            span = f"from {least}" if most is None else f"from {least} to {most:,}"
            raise self.error(f"`{key}` must be a whole number {span}, not {value!r}.")
        return value

    def columns(self, key: str) -> list[str]:
        """The column or columns that `key` names; none if it is absent."""
        return self.column_names(key, self.values.get(key, []))

    def column_names(self, key: str, value: Any) -> list[str]:
        """A name or list of names found under `key`, as a list without repeats."""
        names = value if isinstance(value, list) else [value]
        if not all(map(is_text, names)):
            raise self.error(f"`{key}` must hold column names in quotes, not {value!r}.")
        return list(dict.fromkeys(name.strip() for name in names))


def is_text(value: Any) -> bool:
    """Whether a value is a string that is not blank and has no NUL."""
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value
