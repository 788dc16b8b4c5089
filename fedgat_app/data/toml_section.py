"""TOML that a user wrote, with a message for each way in which it can be wrong."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedgat_app.errors import FedGATError

MAX_TOML_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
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
    shown = ", ".join(repr(choice[:40]) for choice in list(by_lower.values())[:15])
    return f"Choose from {shown or 'nothing'}{', ...' if len(by_lower) > 15 else ''}."


class Section:
    """A TOML table whose values are checked as they are taken."""

    def __init__(self, values: dict[str, Any], where: str, known: tuple[str, ...] | None) -> None:
        self.values, self.where = values, where
        for key in values:
            if known is not None and key not in known:
                raise self.error(f"{key!r} is not a known key. {suggestion(key, known)}")

    def error(self, message: str) -> FedGATError:
        return FedGATError(f"{self.where} {message}")

    def section(self, key: str, known: tuple[str, ...] | None) -> "Section":
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            raise self.error(f"`{key}` must be a table, as in [{key}].")
        return Section(values, f"{self.where} [{key}]", known)

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not is_text(value):
            raise self.error(f"`{key}` must be text in quotes, not {value!r}.")
        return value and value.strip()

    def flag(self, key: str, default: bool) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            raise self.error(f"`{key}` must be true or false, without quotes, not {value!r}.")
        return value

    def whole(self, key: str, least: int, most: int | None = None) -> int | None:
        value = self.values.get(key)
        if value is not None and not (type(value) is int and least <= value <= (most or value)):
            span = f"from {least}" + (f" to {most:,}" if most else "")
            raise self.error(f"`{key}` must be a whole number {span}, not {value!r}.")
        return value

    def columns(self, key: str, value: Any) -> list[str]:
        names = value if isinstance(value, list) else [value]
        if not all(map(is_text, names)):
            raise self.error(f"`{key}` must hold column names in quotes, not {value!r}.")
        return list(dict.fromkeys(name.strip() for name in names))


def is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value
