"""How a ServerApp inside Flower reports to the command that started it.

Flower's own log stream lags, mixes the app's lines with Flower's and Ray's, and does not say how
the run ended. So the app appends events to a file, one JSON object a line, and the command reads
them:

    {"line": "Reading 5 sites."}      a line that the app printed
    {"round": {"number": 1, ...}}     a RoundDone
    {"failure": null}                 the last event: null, or why the app failed
"""

import io
import json
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedgat_app.errors import FedGATError
from fedgat_app.progress import Listener, RoundDone, Say

if TYPE_CHECKING:
    from flwr.app import Context
    from flwr.serverapp import Grid, ServerApp


class Watch:
    """A run's events in `folder`. The app calls `record`, and the command calls `relay`."""

    def __init__(self, folder: str | Path) -> None:
        self.ended = False  # whether `relay` has reached the last event
        self._failure: str | None = None
        self._events = Path(folder, "events.jsonl")
        self._bytes_read = 0
        self._events.touch()

    def server_app(self, serve: "Callable[[Grid, Context, Listener], object]") -> "ServerApp":
        """A ServerApp that calls `serve` and records it."""
        from flwr.serverapp import ServerApp  # the command's side starts faster without Flower

        app = ServerApp()

        @app.main()
        def main(grid: "Grid", context: "Context") -> None:
            self.record(partial(serve, grid, context))

        return app

    def record(self, serve: Callable[[Listener], object]) -> None:
        """Call `serve`, and record what it tells its listener, what it prints, and how it ends."""
        with self._events.open("a", buffering=1, encoding="utf-8") as file:

            def write(**event: Any) -> None:
                file.write(json.dumps(event) + "\n")

            stdout = _DivertedStdout(lambda line: write(line=line))
            listener = Listener(print, lambda done: write(round=asdict(done)))
            failure = None
            try:
                with redirect_stdout(stdout):
                    serve(listener)
            except BaseException as error:
                failure = _describe(error)
            stdout.finish_line()
            write(failure=failure)

    def relay(self, listener: Listener) -> None:
        """Pass on the events that were recorded since the last call."""
        with self._events.open("rb") as file:
            file.seek(self._bytes_read)
            lines = file.readlines()
        for line in lines:
            if not line.endswith(b"\n"):
                break  # the app is still writing it
            self._bytes_read += len(line)
            event = json.loads(line)
            if "line" in event:
                listener.say(event["line"])
            elif "round" in event:
                listener.round_done(RoundDone(**event["round"]))
            else:
                self.ended = True
                self._failure = event["failure"]

    def raise_if_failed(self) -> None:
        if self._failure is not None:
            raise FedGATError(self._failure)


class _DivertedStdout(io.StringIO):
    """A stdout that hands each line from the thread that made it to `on_line`.

    Other threads keep the real stdout: Ray prints its warnings from them, in the same process.
    """

    def __init__(self, on_line: Say) -> None:
        super().__init__()
        self._on_line = on_line
        self._thread = threading.get_ident()
        self._real_stdout = sys.stdout
        self._unfinished = ""

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self._real_stdout.write(text)
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            self._on_line(line)
        return len(text)

    def finish_line(self) -> None:
        if self._unfinished:
            self.write("\n")


def _describe(error: BaseException) -> str:
    """The failure in one message, with no traceback."""
    if isinstance(error, FedGATError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = "".join(traceback.format_exception_only(error)).strip()
    return f"The ServerApp failed at {Path(place.filename).name}:{place.lineno} with {cause}"
