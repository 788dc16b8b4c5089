"""What a site has prepared during a run: built once, whichever process asks for it."""

import mmap
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fedgat_app.memory import return_freed_memory

Value = TypeVar("Value")
ALIGNMENT = 64  # bytes


class Store:
    """Memory, backed by a private scratch folder.

    An entry is written at once if the folder is `shared` between processes, and otherwise only
    when the entries outgrow `room` bytes.
    """

    def __init__(
        self, folder: Path | None, room: float = float("inf"), shared: bool = True
    ) -> None:
        self._folder, self._room, self._shared = folder, room, shared
        self._memory: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}  # of the entries that can be written
        self._maps: dict[str, mmap.mmap] = {}

    def get(self, key: str, build: Callable[[], Value] | None = None) -> Value:
        if key not in self._memory:
            if self._folder and (self._folder / key).exists():
                self._map(self._folder / key)
            elif build:
                self.put(key, build())
        return self._memory[key]

    def put(self, key: str, value: object) -> None:
        self._memory[key] = value
        if self._folder:
            self._sizes[key] = sum(map(len, _parts(value)))
            if self._shared:
                _write(self._folder / key, value)
            self.make_room()

    def cached(self, key: str, build: Callable[[], Value]) -> Value:
        """In memory alone, for what is cheap to build or cannot be written."""
        if key not in self._memory:
            self._memory[key] = build()
        return self._memory[key]

    def forget(self, *prefixes: str) -> None:
        """Free the entries that will not be needed again."""
        for key in [key for key in self._memory if key.startswith(prefixes)]:
            del self._memory[key]
            self._maps.pop(key, None)
            if self._sizes.pop(key, 0) and self._folder:
                (self._folder / key).unlink(missing_ok=True)

    def make_room(self) -> None:
        """Move a large site out of this process. Its pages come back as they are read."""
        if self._folder and sum(self._sizes.values()) > self._room:
            for key in self._sizes.keys() - self._maps.keys():
                _write(self._folder / key, self._memory[key])
                self._map(self._folder / key)
            for mapped in self._maps.values():
                mapped.madvise(mmap.MADV_DONTNEED)
            return_freed_memory()

    def _map(self, path: Path) -> None:
        """Its arrays are read-only views of the file."""
        with path.open("rb") as file:
            lengths, start = pickle.load(file), file.tell()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        parts = []
        for length in lengths:
            start += -start % ALIGNMENT
            parts.append(memoryview(mapped)[start : start + length])
            start += length
        self._memory[path.name] = pickle.loads(parts[0], buffers=parts[1:])
        self._maps[path.name], self._sizes[path.name] = mapped, sum(lengths)


def _parts(value: object) -> list[memoryview]:
    """A pickle, then each NumPy or Arrow buffer that it refers to, uncopied."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [memoryview(outline), *(buffer.raw() for buffer in buffers)]


def _write(path: Path, value: object) -> None:
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    parts, draft = _parts(value), path.with_name("writing")
    with draft.open("wb") as file:
        pickle.dump([len(part) for part in parts], file)
        for part in parts:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(part)
    draft.rename(path)
