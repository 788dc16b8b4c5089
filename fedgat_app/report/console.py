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

FIGURES = {
    "pr_auc": "PR-AUC",
    "roc_auc": "ROC-AUC",
    "recall": "Recall",
    "precision": "Precision",
    "fpr": "FPR",
    "f1": "F1",
}
PLAIN_LINES = 10  # how often progress is printed where no bar can be drawn
LOG_WIDTH = 10_000  # a pipe has no edge to wrap at


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that none acts on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _console() -> Console:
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
        self._last_step: int | None = None
        self._unprinted: str | None = None

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_interactive:
            self._progress.stop()
        self._print_latest()

    def update(self, done: int, total: int, text: str) -> None:
        """Show that `done` of `total` rounds are over, with `text` beside the count."""
        if self._console.is_interactive:
            self._progress.update(
                self._task, completed=done, total=total, description=printable(text)
            )
            return
        self._unprinted = f"Round {done}/{total}  {printable(text)}"
        step = done * PLAIN_LINES // max(total, 1)
        if step != self._last_step:
            self._last_step = step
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


def print_summary(metrics: Mapping[str, Any]) -> None:
    """Print each site's weight, device and test figures from the contents of metrics.json."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    table.add_column("Site", overflow="fold")  # the one column that gives way on a narrow screen
    table.add_column("Weight", justify="right", no_wrap=True)
    table.add_column("Device", no_wrap=True)
    for heading in FIGURES.values():
        table.add_column(heading, justify="right", no_wrap=True)
    for name, site in sorted(metrics["sites"].items()):
        table.add_row(
            printable(name),
            _figure(metrics["weights"].get(name)),
            printable(site["device"]),
            *(_figure(site["test"][key]) for key in FIGURES),
        )
    console = _console()
    console.print(printable(f"Test results by site (split: {metrics['split']['kind']})"))
    console.print(table)
    kept = f"Kept round {metrics['best_round']} of {len(metrics['rounds'])}"
    console.print(printable(f"{kept} (stopped: {metrics['stopped']})"))


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
