"""What a site has prepared during a run: built once, whichever process asks for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import joblib

Value = TypeVar("Value")


class Store:
    """Memory, backed by a private scratch folder where a site's requests go to many processes."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._memory: dict[str, Any] = {}

    def get(self, key: str, build: Callable[[], Value] | None = None) -> Value:
        if key not in self._memory:
            if self._folder and (self._folder / key).exists():
                self._memory[key] = joblib.load(self._folder / key, mmap_mode="c")
            elif build:
                self.put(key, build())
        return self._memory[key]

    def put(self, key: str, value: object) -> None:
        self._memory[key] = value
        if self._folder and not (self._folder / key).exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            joblib.dump(value, self._folder / "writing")
            (self._folder / "writing").rename(self._folder / key)

    def cached(self, key: str, build: Callable[[], Value]) -> Value:
        """In memory alone, for what is cheap to build or cannot be written."""
        if key not in self._memory:
            self._memory[key] = build()
        return self._memory[key]

    def forget(self, *prefixes: str) -> None:
        """Free the memory of entries that will not be needed again."""
        self._memory = {k: v for k, v in self._memory.items() if not k.startswith(prefixes)}
