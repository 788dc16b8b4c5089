"""Child processes and temporary folders that never outlive their owner.

An owner cleans up for itself. If it cannot, a janitor does: this file, run as a process of its
own. It acts when its standard input closes, however the owner ends, `kill -9` included.

Since it runs as a stand-alone script, it imports nothing from the package, and so uses FileLock
itself in place of `lock.hold`.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil
from filelock import FileLock

Duty = dict[str, Any]  # a session to end, or the arguments of `remove`
IGNORED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
POLL_SECONDS = 0.02

_inputs: set[int] = set()  # the pipes to this process's janitors
_inputs_lock = threading.Lock()


class Janitor:
    """A `with` block after which all that was started, created or listed through it is gone.

    With `catch_sigterm`, a SIGTERM that has no handler leaves the block as an exception does.
    """

    def __init__(self, *, catch_sigterm: bool = True) -> None:
        self._catch_sigterm = catch_sigterm
        self._duties: list[Duty] = []
        self._children: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        with _inputs_lock:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(os.getpid())],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                # It keeps the outer janitors waiting until it is done, since the processes that
                # it ends may be writing in their folders.
                pass_fds=tuple(_inputs),
                start_new_session=True,  # out of the terminal's reach
            )
            assert self._process.stdin is not None
            self._input = self._process.stdin
            _inputs.add(self._input.fileno())
        self._on_exit = ExitStack()
        may_catch = self._catch_sigterm and threading.current_thread() is threading.main_thread()
        if may_catch and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            # By default SIGTERM skips `finally` blocks, and would return before the clean-up.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            self._on_exit.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        return self

    def __exit__(self, *_: object) -> None:
        with self._on_exit:
            try:
                _clean_up(self._duties)
                self._process.kill()
            finally:
                with _inputs_lock:
                    _inputs.remove(self._input.fileno())
                self._process.communicate(b"\n")  # after a second Ctrl-C, it finishes the work
            for child in self._children:
                child.wait()

    def folder(self, parent: str | Path | None = None) -> Path:
        """A new folder that only this user can read."""
        folder = Path(tempfile.mkdtemp(prefix="fedgat-", dir=parent)).absolute()
        self._add_duty({"folder": str(folder)})
        return folder

    def remove_at_end(self, folder: Path, *, lock: Path, only: str | None = None) -> None:
        """Have `remove` called with these arguments. Release the lock before leaving the block."""
        self._add_duty(
            {"folder": str(folder.absolute()), "lock": str(lock.absolute()), "only": only}
        )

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
        self._add_duty({"session": child.pid})
        self._children.append(child)
        return child

    def _add_duty(self, duty: Duty) -> None:
        self._duties.append(duty)
        with suppress(BrokenPipeError):  # someone has killed the janitor, and the work goes on
            self._input.write(json.dumps(duty).encode() + b"\n")


def remove(folder: str | Path, lock: str | Path | None = None, only: str | None = None) -> None:
    """Remove a folder, or `only` the folders in it that match a pattern.

    Nothing is removed if the file `lock` is missing or held: the folder is then not ours, or a
    live command is using it.
    """
    folder = Path(folder)
    with suppress(OSError), ExitStack() as held:  # filelock's Timeout is an OSError
        if lock:
            if not Path(lock).exists():
                return
            if folder.is_symlink() and not only:
                return
            held.enter_context(FileLock(lock, timeout=0))
            if Path(lock).parent == folder and not only:
                clear(folder, Path(lock))  # first, so that a half-removed folder is still ours
        unwanted = list(folder.glob(only)) if only else [folder]
        for path in unwanted:
            shutil.rmtree(path, ignore_errors=True)


def clear(folder: Path, lock: Path) -> None:
    """Remove all that is in a folder, except its lock."""
    for path in set(folder.iterdir()) - {lock}:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def end_with(parent: int) -> None:
    """End this worker when its parent has ended. joblib's own would carry on."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(10 * POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _processes_in(sessions: set[int]) -> Iterator[psutil.Process]:
    """The live processes of these sessions."""
    if not sessions:
        return
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) in sessions and not _has_ended(process):
                yield process


def _has_ended(process: psutil.Process) -> bool:
    """Whether it is a zombie with no thread still running. Until then, it holds its locks."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def _clean_up(duties: list[Duty]) -> None:
    """Kill the sessions, and then remove the folders."""
    sessions = {duty["session"] for duty in duties if "session" in duty}
    while alive := list(_processes_in(sessions)):  # again, since one may just have started another
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(POLL_SECONDS)
    for duty in duties:
        if "folder" in duty:
            remove(**duty)


def _serve(owner: int) -> None:
    """Take a duty from each line, and do them all at an empty line or when the owner has gone."""
    for number in IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a service manager signals every process
    duties = []
    for line in sys.stdin:
        if line == "\n":
            break
        duties.append(json.loads(line))
    else:  # the pipe closed with no empty line, so the owner is dying
        while os.getppid() == owner:  # a dying process may close this pipe before its locks
            time.sleep(POLL_SECONDS)
    _clean_up(duties)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
