"""What a run shows in the terminal: its progress, and the closing table by site."""

from collections.abc import Mapping
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Column, Table

from fedgat_app.progress import RoundDone
from fedgat_app.report.headings import FIGURE_HEADINGS

PLAIN_LINES = 10  # how often progress is printed where no bar can be drawn
LOG_WIDTH = 10_000  # a pipe has no edge to wrap at


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that none acts on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _console() -> Console:
    """A console that shows text as it is: a site's name is never read as markup."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH
    return console


class RoundBar:
    """A live progress bar on a terminal; elsewhere, a plain line for each tenth of the rounds."""

    def __init__(self) -> None:
        self._console = _console()
        self._progress = Progress(
            TextColumn("Round"),
            MofNCompleteColumn(),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column()),
            console=self._console,
            refresh_per_second=4,
        )
        self._task = self._progress.add_task("Starting", total=None)
        self._last_tenth: int | None = None
        self._unprinted: str | None = None  # the latest round's line, if it was skipped

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_interactive:
            self._progress.stop()
        self._print_latest()

    def update(self, done: RoundDone) -> None:
        """Show that a round is over, with its figures beside the count."""
        if self._console.is_interactive:
            self._progress.update(
                self._task, completed=done.number, total=done.total, description=done.figures()
            )
            return
        self._unprinted = f"Round {done.number}/{done.total}  {done.figures()}"
        tenth = done.number * PLAIN_LINES // max(done.total, 1)
        if tenth != self._last_tenth:
            self._last_tenth = tenth
            self._print_latest()

    def note(self, text: str) -> None:
        """Print `text` for good, above the bar."""
        self._print_latest()
        for line in text.split("\n"):
            self._console.print(printable(line), soft_wrap=True)

    def _print_latest(self) -> None:
        if self._unprinted is not None:
            self._console.print(self._unprinted, soft_wrap=True)
            self._unprinted = None


def print_table(title: str, headings: list[str], rows: list[list[Any]]) -> None:
    """Print a table, with text to the left and figures to the right.

    Only the first column gives way on a narrow screen, so no figure is ever cut.
    """
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    table.add_column(headings[0], overflow="fold")
    for place, heading in enumerate(headings[1:], 1):
        is_text = all(isinstance(row[place], str) for row in rows)
        table.add_column(heading, justify="left" if is_text else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(_cell, row))
    console = _console()
    console.print(printable(title))
    console.print(table)


def print_summary(metrics: Mapping[str, Any]) -> None:
    """Print each site's weight, device, test figures and notes from metrics.json."""
    sites = sorted(metrics["sites"].items())
    rows = []
    for name, site in sites:
        figures = [site["test"].get(key) for key in FIGURE_HEADINGS]
        rows.append([name, metrics["weights"].get(name), site["device"], *figures])
    title = f"Test results by site (split: {metrics['split']['kind']})"
    print_table(title, ["Site", "Weight", "Device", *FIGURE_HEADINGS.values()], rows)

    console = _console()
    kept = f"Kept round {metrics['best_round']} of {len(metrics['rounds'])}"
    console.print(printable(f"{kept} (stopped: {metrics['stopped']})"))
    for name, site in sites:
        for note in site.get("notes", ()):
            console.print(printable(f"{name}: {note}"))


def _cell(value: str | float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return printable(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
