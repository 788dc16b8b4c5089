"""Checkpoints, at the coordinator and the sites: a file for each round, whole or absent."""

import os
from pathlib import Path
from typing import Any

from fedgat_app.errors import FedGATError
from fedgat_app.protocol.wire import pack, unpack

FOLDER = "checkpoints"
FORMAT = 1


class Checkpoints:
    def __init__(self, home: Path) -> None:
        self.folder = home / FOLDER

    def rounds(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("*.msgpack"))

    def save(self, number: int, content: dict[str, Any]) -> None:
        """Keeps the one before too: a site can be a round ahead of the coordinator."""
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / "draft"
        try:
            with draft.open("wb") as file:
                file.write(pack({"format": FORMAT, "content": content}))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path(number))
        except OSError:
            draft.unlink(missing_ok=True)  # give the space back
            raise
        earlier = [saved for saved in self.rounds() if saved < number]
        for saved in set(self.rounds()) - {number, *earlier[-1:]}:
            self._path(saved).unlink()

    def latest(self, before: float = float("inf")) -> dict[str, Any] | None:
        earlier = [saved for saved in self.rounds() if saved < before]
        if not earlier:
            return None
        path = self._path(earlier[-1])
        try:
            document = unpack(path.read_bytes())
            if document["format"] != FORMAT:
                raise FedGATError(f"{path} is from a later release. Upgrade fedgat.")
        except (ValueError, KeyError, TypeError) as error:
            raise FedGATError(f"{path} is damaged. Remove it to resume a round earlier.") from error
        return document["content"]

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.msgpack"
