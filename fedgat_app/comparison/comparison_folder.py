"""A comparison's folder, which keeps each finished cell so that the same command can resume."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedgat_app import __version__
from fedgat_app.comparison.cell import FORMAT
from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.report.page import REPORT_FILE
from fedgat_app.storage.documents import read_json, write_json
from fedgat_app.storage.janitor import Janitor
from fedgat_app.storage.lock import hold
from fedgat_app.storage.staged import check_free

ANSWER_FILE, RESULTS_FILE = "comparison.json", "results.csv"
PUBLISHED_FILES = (RESULTS_FILE, REPORT_FILE, ANSWER_FILE)  # the last marks it as finished
LOCK_FILE = "fedgat-compare.lock"


def cell_name(kind: str, config: Config, fingerprints: dict[str, str]) -> str:
    """A cell's file name. It hashes all that the cell depends on, so a stale one is never used."""
    settings = {key: value for key, value in config.settings().items() if key != "threads"}
    inputs = json.dumps([FORMAT, __version__, settings, fingerprints], sort_keys=True)
    return f"{kind}-{hashlib.sha256(inputs.encode()).hexdigest()[:24]}.msgpack"


@dataclass(frozen=True)
class ComparisonFolder:
    """Where a comparison's files are.

    They are written in `scratch`, and moved into place once whole. `storage.atomic.replacing`
    would not do: it allows a folder one writer, and workers finish their cells at the same time.
    """

    out: Path

    @property
    def cells(self) -> Path:
        return self.out / "cells"

    @property
    def scratch(self) -> Path:
        return self.cells / "unfinished"

    def keep_cell(self, path: Path) -> None:
        """Move a cell's finished file from under `scratch` into `cells`."""
        path.replace(self.cells / path.name)

    def publish_results(self) -> None:
        """Move the finished results from `scratch` into `out`."""
        for name in PUBLISHED_FILES:
            (self.scratch / name).replace(self.out / name)


@contextmanager
def open_comparison(
    out: Path, cell_names: set[str], fingerprints: dict[str, str]
) -> Iterator[ComparisonFolder]:
    """Lock `out` for a comparison of these cells, on the data with these fingerprints.

    It must be new, or hold an unfinished comparison, or a finished one that this one extends.
    """
    folder = ComparisonFolder(out)
    existed = out.exists()
    marker = folder.cells / "format.json"
    if not marker.exists():
        check_free(out)
        folder.cells.mkdir(parents=True, mode=0o700)  # cells hold scores and labels
        write_json(marker, {})
    read_json(marker)  # refuses a later release's format
    lock = hold(folder.cells / LOCK_FILE, f"Another command is writing {out}.")
    try:
        with Janitor() as janitor, lock:
            janitor.remove_at_end(folder.scratch, lock=folder.cells / LOCK_FILE)
            if (out / ANSWER_FILE).exists():
                _protect_finished(out, cell_names, fingerprints)
            shutil.rmtree(folder.scratch, ignore_errors=True)
            folder.scratch.mkdir()
            yield folder
    finally:
        if not any(folder.cells.glob("*.msgpack")):  # nothing to resume from
            shutil.rmtree(folder.cells)
            if not existed and not any(out.iterdir()):
                out.rmdir()


def _protect_finished(out: Path, cell_names: set[str], fingerprints: dict[str, str]) -> None:
    """Refuse to replace the results in `out`, unless these extend them or they can be set aside."""
    earlier = read_json(out / ANSWER_FILE)
    changed = sorted({site for site, _ in earlier["data"].items() ^ fingerprints.items()})
    if changed:
        raise _occupied(out, f"on other data ({', '.join(changed)} changed)")
    if earlier["version"] != __version__:
        _set_aside(out, earlier["version"])
    elif not cell_names.issuperset(earlier["cells"]):
        raise _occupied(out, "with settings or seeds that this command leaves out")


def _occupied(out: Path, difference: str) -> FedGATError:
    return FedGATError(
        f"{out} holds a finished comparison {difference}. "
        "Choose another folder, or remove it first."
    )


def _set_aside(out: Path, version: str) -> None:
    """Keep another release's results. Its cells are never mixed with ours, so all train again."""
    kept = out / f"fedgat-{Path(version).name}"
    kept.mkdir(exist_ok=True)
    for name in PUBLISHED_FILES:
        if (out / name).exists():
            (out / name).replace(kept / name)
