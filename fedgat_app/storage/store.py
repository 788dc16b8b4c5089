"""What a site has prepared during a run: built once, whichever process asks for it."""

import mmap
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fedgat_app.memory import return_freed_memory

Value = TypeVar("Value")
ROOM = 2**28  # bytes of prepared data that a process keeps in memory between requests
ALIGNMENT = 64  # bytes


class Store:
    """Memory, backed by a private scratch folder.

    An entry is written at once if the folder is `shared` between processes, and otherwise only
    when the entries outgrow `room` bytes. A key's first word says when it is forgotten: "mail"
    with its job, "fit" once the encoding is, "raw" once the graphs of training are built, and
    "batch" when training ends.
    """

    def __init__(self, folder: Path, room: float = ROOM, shared: bool = False) -> None:
        self._folder, self._room, self._shared = folder, room, shared
        self._memory: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}  # of the entries that can be written
        self._maps: dict[str, mmap.mmap] = {}
        self._writing, self._abandoned = threading.Lock(), False

    def get(self, key: str, build: Callable[[], Value] | None = None) -> Value:
        self.stop_if_abandoned()
        if key not in self._memory:
            if (self._folder / key).exists():
                self._map(self._folder / key)
            elif build:
                self.make_room()
                self.put(key, build())
        return self._memory[key]

    def put(self, key: str, value: object) -> None:
        self._memory[key], self._sizes[key] = value, sum(map(len, _parts(value)))
        if self._shared:
            self._write(key)
        self.make_room()

    def cached(self, key: str, build: Callable[[], Value]) -> Value:
        """In memory alone, for what is cheap to build or cannot be written."""
        if key not in self._memory:
            self._memory[key] = build()
        return self._memory[key]

    def forget(self, *prefixes: str) -> None:
        """Free the entries that will not be needed again."""
        for key in [key for key in self._memory if key.startswith(prefixes)]:
            if key in self._sizes:  # a key in memory alone may hold a column's name
                (self._folder / key).unlink(missing_ok=True)
            self._drop(key)

    def make_room(self) -> None:
        """Move a large site out of this process. Its pages come back as they are read."""
        self.stop_if_abandoned()
        for key in list(self._sizes) if self._shared else ():
            if not (self._folder / key).exists():  # another process has forgotten it
                self._drop(key)
        size, unmapped = sum(self._sizes.values()), self._sizes.keys() - self._maps.keys()
        if size > self._room:
            for key in unmapped:
                self._write(key)
                self._map(self._folder / key)
            for mapped in self._maps.values():
                mapped.madvise(mmap.MADV_DONTNEED)
            if unmapped or size > ROOM:  # or else the next round would only ask for it again
                return_freed_memory()

    def abandon(self) -> None:
        """End a job that another thread is running, before it writes where its owner tidies up."""
        with self._writing:
            self._abandoned = True

    def stop_if_abandoned(self) -> None:
        if self._abandoned:
            raise KeyboardInterrupt  # unlike an Exception, it is neither logged nor answered

    def _drop(self, key: str) -> None:
        for entries in (self._memory, self._sizes, self._maps):
            entries.pop(key, None)

    def _write(self, key: str) -> None:
        with self._writing:
            self.stop_if_abandoned()
            if (self._folder / key).exists():
                return
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            parts, draft = _parts(self._memory[key]), self._folder / "writing"
            with draft.open("wb") as file:
                pickle.dump([len(part) for part in parts], file)
                for part in parts:
                    file.write(bytes(-file.tell() % ALIGNMENT))
                    file.write(part)
            draft.rename(self._folder / key)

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
