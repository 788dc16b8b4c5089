"""How a ServerApp inside Flower's simulation reports to the launcher outside it.

Flower's own log stream lags, mixes the app's lines with Flower's and Ray's, and does not say how
the run ended. So the launcher wraps the ServerApp, and the two share a folder.
"""

import io
import json
import sys
import threading
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from fedgat_app.errors import FedGATError

if TYPE_CHECKING:
    from flwr.app import Context
    from flwr.serverapp import Grid, ServerApp


class Watch:
    """What a ServerApp has printed, and how it ended."""

    def __init__(self, folder: str | Path) -> None:
        self._printed = Path(folder, "printed.txt")
        self._outcome = Path(folder, "outcome.json")
        self._bytes_read = 0
        self._printed.touch()

    def wrap(self, app: "ServerApp") -> "ServerApp":
        """The same app, reporting here. Called inside the simulation."""
        from flwr.serverapp import ServerApp  # the launcher's side starts faster without Flower

        wrapper = ServerApp()

        @wrapper.main()
        def main(grid: "Grid", context: "Context") -> None:
            failure = None
            with self._printed.open("a", buffering=1, encoding="utf-8") as printed:
                try:
                    with redirect_stdout(_ThisThreadOnly(printed)):
                        app(grid, context)
                except BaseException as error:
                    failure = _describe(error)
            draft = self._outcome.with_suffix(".draft")
            draft.write_text(json.dumps(failure))
            draft.rename(self._outcome)

        return wrapper

    def ended(self) -> bool:
        return self._outcome.exists()

    def new_lines(self) -> list[str]:
        """The lines printed since the last call. An unfinished one waits until the app ends."""
        ended = self.ended()
        with self._printed.open("rb") as printed:
            printed.seek(self._bytes_read)
            lines = [line for line in printed.readlines() if ended or line.endswith(b"\n")]
        self._bytes_read += sum(map(len, lines))
        return [line.decode().removesuffix("\n") for line in lines]

    def raise_if_failed(self) -> None:
        if (failure := json.loads(self._outcome.read_text())) is not None:
            raise FedGATError(failure)


class _ThisThreadOnly(io.StringIO):
    """A stdout that diverts one thread: Ray prints its warnings from others in the same process."""

    def __init__(self, target: TextIO) -> None:
        super().__init__()
        self._targets = {threading.get_ident(): target}
        self._stdout = sys.stdout

    def write(self, text: str) -> int:
        return self._targets.get(threading.get_ident(), self._stdout).write(text)


def _describe(error: BaseException) -> str:
    if isinstance(error, FedGATError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = "".join(traceback.format_exception_only(error)).strip()
    return f"The ServerApp failed at {Path(place.filename).name}:{place.lineno} with {cause}"
