"""Stored documents, each of which says its format, so that a later release can read it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedgat_app.errors import FedGATError

RUN_FORMAT = 2  # of a run's JSON files and weights
METRICS_FILE = "metrics.json"


def check_format(path: Path, document: dict[str, Any], newest: int) -> int:
    """The document's format. Refuses one that is later than `newest`; KeyError if it has none."""
    found = document["format"]
    if found not in range(1, newest + 1):
        raise FedGATError(f"{path} has format {found}, from a later release. Upgrade fedgat.")
    return found


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame this file for whatever goes wrong in making sense of it."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise FedGATError(f"{path} is missing or damaged: {cause}") from error


def write_json(path: Path, document: dict[str, Any], indent: int | None = 1) -> None:
    text = json.dumps({"format": RUN_FORMAT} | document, indent=indent, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        document = json.loads(path.read_bytes())
        check_format(path, document, RUN_FORMAT)
    return document


def checksum_of(path: Path) -> str:
    """A file's SHA-256."""
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(value: Any) -> str:
    """The SHA-256 of plain values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
