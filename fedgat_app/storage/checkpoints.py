"""Checkpoints, at the coordinator and the sites: a file for each round, whole or absent."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedgat_app.errors import FedGATError
from fedgat_app.storage.atomic import replacing
from fedgat_app.storage.documents import check_format
from fedgat_app.storage.packing import from_bytes, to_bytes

FOLDER = "checkpoints"
FORMAT = 2


class Checkpoints:
    """Those under `home`, which is a run's folder or one site's part of it."""

    def __init__(self, home: Path) -> None:
        self.folder = home / FOLDER

    def rounds(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("*.msgpack"))

    def save(self, number: int, content: dict[str, Any]) -> None:
        """Write a round's checkpoint, and remove all others but the two before it.

        A site can be a round ahead of the coordinator, whose own newest may be damaged.
        """
        packed = to_bytes(content)
        document = {"format": FORMAT, "content": packed, "sha256": hashlib.sha256(packed).digest()}
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._path(number), durable=True) as file:
            file.write(to_bytes(document))
        earlier = [saved for saved in self.rounds() if saved < number]
        for saved in set(self.rounds()) - {number, *earlier[-2:]}:
            self._path(saved).unlink()

    def latest(self, before: float = float("inf")) -> dict[str, Any] | None:
        """The content of the last checkpoint before that round, if there is one."""
        earlier = [saved for saved in self.rounds() if saved < before]
        if not earlier:
            return None
        _, content = self._read(earlier[-1])
        return content

    def has_format_1(self) -> bool:
        """Whether the run was begun in that format. A damaged file is reported by `latest`."""
        for number in self.rounds():
            with suppress(FedGATError):
                saved_format, _ = self._read(number)
                if saved_format == 1:
                    return True
        return False

    def _read(self, number: int) -> tuple[int, dict[str, Any]]:
        """The format and the content."""
        path = self._path(number)
        try:
            document = from_bytes(path.read_bytes())
            if check_format(path, document, FORMAT) == 1:  # it has no checksum
                return 1, document["content"]
            if hashlib.sha256(document["content"]).digest() != document["sha256"]:
                raise ValueError("its checksum differs")
            return FORMAT, from_bytes(document["content"])
        except (ValueError, KeyError, TypeError) as error:
            raise FedGATError(f"{path} is damaged. Remove it to resume a round earlier.") from error

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.msgpack"
