"""Child processes and temporary folders that never outlive their owner.

The clean-up is done by a janitor: this file, run as a process of its own. It acts when its
standard input closes, which happens however the owner ends, `kill -9` included.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil


class Janitor:
    """On leaving the block, all that was started or created through it is gone."""

    def __enter__(self) -> Self:
        self._on_exit = ExitStack()
        if threading.current_thread() is threading.main_thread():
            # By default SIGTERM skips `finally` blocks, and would return before the clean-up.
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            self._on_exit.callback(signal.signal, signal.SIGTERM, previous)
        self._children: list[subprocess.Popen[bytes]] = []
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # out of the reach of Ctrl-C
        )
        return self

    def __exit__(self, *_: object) -> None:
        with self._on_exit:
            self._process.communicate()
            for child in self._children:
                child.wait()

    def folder(self, parent: str | None = None) -> Path:
        """A new folder that only this user can read."""
        folder = tempfile.mkdtemp(prefix="fedgat-", dir=parent)
        self._entrust(folder)
        return Path(folder)

    def start(
        self, command: Sequence[str], *, environment: Mapping[str, str], cwd: Path, log: Path
    ) -> subprocess.Popen[bytes]:
        """Start a command in a session of its own, by which even its orphans can be found."""
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._entrust(child.pid)
        self._children.append(child)
        return child

    def _entrust(self, folder_or_session: str | int) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(json.dumps(folder_or_session).encode() + b"\n")
        self._process.stdin.flush()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _members(sessions: set[int]) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) in sessions and process.status() != psutil.STATUS_ZOMBIE:
                yield process


def _clean_up_when_input_closes() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager signals every process
    entrusted = [json.loads(line) for line in sys.stdin]
    sessions = {item for item in entrusted if isinstance(item, int)}
    while alive := list(_members(sessions)):  # again, since one may just have started another
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)
    for item in entrusted:
        if isinstance(item, str):
            shutil.rmtree(item, ignore_errors=True)


if __name__ == "__main__":
    _clean_up_when_input_closes()
