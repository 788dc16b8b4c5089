"""What a site has prepared during a run: built once, whichever process asks for it."""

import mmap
import pickle
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Generic, TypeVar

from fedgat_app.memory import return_freed_memory
from fedgat_app.storage.atomic import replacing

Value = TypeVar("Value")
ROOM = 2**28  # bytes of prepared data that a process keeps in memory between requests
ALIGNMENT = 64  # bytes


class Lifetime(Enum):
    """How long an entry is needed. The value names its subfolder."""

    RUN = ""
    JOB = "job"  # until the job in hand ends
    SKETCHING = "sketching"  # until one period's last block of walk sketches
    FITTING = "fitting"  # until the encoding is fitted
    UNENCODED = "unencoded"  # until the graphs that training reads are built
    TRAINING = "training"  # until the last round
    EPOCH = "epoch"


@dataclass(frozen=True)
class Key(Generic[Value]):
    """Names an entry, and gives its type and lifetime. It is declared beside its builder."""

    name: str
    lifetime: Lifetime = Lifetime.RUN

    def of(self, *parts: object) -> "Key[Value]":
        """One of several such entries, such as that of a period."""
        return Key("-".join([self.name, *map(str, parts)]), self.lifetime)


@dataclass
class _Entry:
    value: Any
    size: int  # bytes
    version: tuple[int, int] | None = None  # of its file, once it has one
    mapped: mmap.mmap | None = None  # that file, if the value is a view of it


class Store:
    """Memory, backed by a private scratch folder.

    An entry is written at once if the folder is `shared` between processes, and otherwise only
    when the entries outgrow `room` bytes. Hold a large value no longer than a job, or its memory
    cannot be freed.
    """

    def __init__(self, folder: Path, room: float = ROOM, shared: bool = False) -> None:
        self._folder, self._room, self._shared = folder, room, shared
        self._entries: dict[Key[Any], _Entry] = {}
        self._cache: dict[Key[Any], Any] = {}
        self._writing, self._abandoned = threading.Lock(), False

    def get(self, key: Key[Value], build: Callable[[], Value] | None = None) -> Value:
        """The entry, built now if no process has it. Without `build`, that is a KeyError."""
        self.stop_if_abandoned()
        if key not in self._entries:
            if self._path(key).exists():
                self._map(key)
            elif build:
                self.make_room()
                self.put(key, build())
        return self._entries[key].value

    def put(self, key: Key[Value], value: Value) -> None:
        """Add the entry, or replace it in memory and on disk."""
        self._entries[key] = _Entry(value, sum(map(len, _parts(value))))
        if self._shared or self._path(key).exists():
            self._write(key)
        self.make_room()

    def cached(self, key: Key[Value], build: Callable[[], Value] | None = None) -> Value:
        """Like `get`, but in this process alone: for what is cheap or cannot be written."""
        if key not in self._cache and build:
            self._cache[key] = build()
        return self._cache[key]

    def forget(self, lifetime: Lifetime) -> None:
        """Free the entries of a lifetime that has ended, whichever process made them."""
        assert lifetime is not Lifetime.RUN  # the store's owner removes the whole folder
        self._entries = {k: e for k, e in self._entries.items() if k.lifetime is not lifetime}
        self._cache = {k: v for k, v in self._cache.items() if k.lifetime is not lifetime}
        shutil.rmtree(self._folder / lifetime.value, ignore_errors=True)

    def catch_up(self) -> None:
        """Drop what another process has replaced or forgotten since this one last worked."""
        if self._shared:
            self._entries = {
                key: entry
                for key, entry in self._entries.items()
                if entry.version == _version_of(self._path(key))
            }

    def make_room(self) -> None:
        """Move a large site out of this process. Its pages come back as they are read."""
        self.stop_if_abandoned()
        size = sum(entry.size for entry in self._entries.values())
        if size <= self._room:
            return
        in_memory = [key for key, entry in self._entries.items() if entry.mapped is None]
        for key in in_memory:
            if self._entries[key].version is None:
                self._write(key)
            self._map(key)
        for entry in self._entries.values():
            assert entry.mapped is not None
            entry.mapped.madvise(mmap.MADV_DONTNEED)
        if in_memory or size > ROOM:  # or else the next round would only ask for it again
            return_freed_memory()

    def abandon(self) -> None:
        """End a job that another thread is running, before it writes where its owner tidies up."""
        with self._writing:
            self._abandoned = True

    def stop_if_abandoned(self) -> None:
        if self._abandoned:
            raise KeyboardInterrupt  # unlike an Exception, it is neither logged nor answered

    def _path(self, key: Key[Any]) -> Path:
        return self._folder / key.lifetime.value / key.name

    def _write(self, key: Key[Any]) -> None:
        entry, path = self._entries[key], self._path(key)
        with self._writing:
            self.stop_if_abandoned()
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            parts = _parts(entry.value)
            with replacing(path) as file:
                pickle.dump([len(part) for part in parts], file)
                for part in parts:
                    file.write(bytes(-file.tell() % ALIGNMENT))
                    file.write(part)
        entry.version = _version_of(path)

    def _map(self, key: Key[Any]) -> None:
        """Load an entry whose arrays are read-only views of its file."""
        path = self._path(key)
        with path.open("rb") as file:
            lengths, start = pickle.load(file), file.tell()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        parts = []
        for length in lengths:
            start += -start % ALIGNMENT
            parts.append(memoryview(mapped)[start : start + length])
            start += length
        value = pickle.loads(parts[0], buffers=parts[1:])
        self._entries[key] = _Entry(value, sum(lengths), _version_of(path), mapped)


def _version_of(path: Path) -> tuple[int, int] | None:
    """What changes when the file is replaced. None if there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


def _parts(value: object) -> list[memoryview]:
    """A pickle, then each NumPy or Arrow buffer that it refers to, uncopied."""
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [memoryview(outline), *(buffer.raw() for buffer in buffers)]
