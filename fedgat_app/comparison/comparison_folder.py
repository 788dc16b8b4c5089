"""A comparison's folder, which keeps each finished cell so that the same command can resume."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fedgat_app import __version__
from fedgat_app.comparison.cell import FORMAT
from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.report.page import REPORT_FILE
from fedgat_app.storage.documents import read_json, write_json
from fedgat_app.storage.janitor import Janitor
from fedgat_app.storage.staged import check_free

ANSWER_FILE, RESULTS_FILE = "comparison.json", "results.csv"
LOCK_FILE = "fedgat-compare.lock"


def cell_name(kind: str, config: Config, fingerprints: dict[str, str]) -> str:
    """A hash of all that a cell depends on, so that nothing stale is ever taken for it."""
    settings = {key: value for key, value in config.settings().items() if key != "threads"}
    inputs = json.dumps([FORMAT, __version__, settings, fingerprints], sort_keys=True)
    return f"{kind}-{hashlib.sha256(inputs.encode()).hexdigest()[:24]}.msgpack"


@dataclass(frozen=True)
class ComparisonFolder:
    """Files are written in `scratch`, and moved into place once whole."""

    out: Path

    @property
    def cells(self) -> Path:
        return self.out / "cells"

    @property
    def scratch(self) -> Path:
        return self.cells / "unfinished"


@contextmanager
def opened(out: Path, names: set[str], fingerprints: dict[str, str]) -> Iterator[ComparisonFolder]:
    """`out` is new, or holds an unfinished comparison, or a finished one that this one extends."""
    folder, existed = ComparisonFolder(out), out.exists()
    marker = folder.cells / "format.json"
    if not marker.exists():
        check_free(out)
        folder.cells.mkdir(parents=True, mode=0o700)  # cells hold scores and labels
        write_json(marker, {})
    read_json(marker)
    try:
        lock = FileLock(folder.cells / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise FedGATError(f"Another command is writing {out}.") from None
    try:
        with Janitor() as janitor, lock:
            janitor.remove_at_end(folder.scratch, lock=folder.cells / LOCK_FILE)
            _check_extends(out, names, fingerprints)
            shutil.rmtree(folder.scratch, ignore_errors=True)
            folder.scratch.mkdir()
            yield folder
    finally:
        if not any(folder.cells.glob("*.msgpack")):  # nothing to resume from
            shutil.rmtree(folder.cells)
            if not (existed or any(out.iterdir())):
                out.rmdir()


def _check_extends(out: Path, names: set[str], fingerprints: dict[str, str]) -> None:
    if not (out / ANSWER_FILE).exists():
        return
    earlier = read_json(out / ANSWER_FILE)
    if changed := sorted({site for site, _ in earlier["data"].items() ^ fingerprints.items()}):
        why = f"on other data ({', '.join(changed)} changed)"
    elif earlier["version"] != __version__:
        _set_aside(out, earlier["version"])
        return
    elif not names.issuperset(earlier["cells"]):
        why = "with settings or seeds that this command leaves out"
    else:
        return
    raise FedGATError(
        f"{out} holds a finished comparison {why}. Choose another folder, or remove it first."
    )


def _set_aside(out: Path, version: str) -> None:
    """Keep another release's results. Its cells are never mixed with ours, so all train again."""
    kept = out / f"fedgat-{Path(version).name}"
    kept.mkdir(exist_ok=True)
    for name in (RESULTS_FILE, REPORT_FILE, ANSWER_FILE):
        if (out / name).exists():
            (out / name).replace(kept / name)
