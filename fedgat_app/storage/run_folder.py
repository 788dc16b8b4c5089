"""A run's folder: RUN.partial while it trains, and RUN once it is whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedgat_app.errors import FedGATError
from fedgat_app.storage.checkpoints import Checkpoints
from fedgat_app.storage.janitor import Janitor, clear, remove
from fedgat_app.storage.staged import check_free, claim, partial_folder, publish

SCRATCH = "scratch"  # the sites' working copies of their rows
LOCK = "run.lock"


def can_resume(out: Path) -> bool:
    return bool(Checkpoints(partial_folder(out)).rounds())


def resume_hint(out: Path) -> str:
    """A sentence to append to an error, if the run can be resumed."""
    if not can_resume(out):
        return ""
    return f" Completed rounds are in {partial_folder(out)}: set resume=true to go on from them."


def remove_scratch(folder: Path) -> None:
    """Remove the scratch folder. It holds the sites' rows, so results never include it."""
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / SCRATCH)


def tidy(out: Path) -> None:
    """Remove what an unfinished run left, except completed rounds. A live run is left alone."""
    partial = partial_folder(out)
    remove(partial, partial / LOCK, only=SCRATCH if can_resume(out) else None)


@contextmanager
def tidied(out: Path) -> Iterator[None]:
    """Remove the sites' rows from an unfinished run, however this process ends.

    The run inside the block may train in this process or in another.
    """
    partial = partial_folder(out)
    try:
        with Janitor() as janitor:
            janitor.remove_at_end(partial, lock=partial / LOCK, only=SCRATCH)
            yield
    finally:
        tidy(out)  # an interrupted app is killed before it can do so itself


@contextmanager
def run_folder(out: Path, *, resume: bool) -> Iterator[Path]:
    """Yield the folder to train in. It becomes `out` on success, and else keeps its checkpoints.

    With `resume` and nothing to resume, the run starts from the beginning.
    """
    check_free(out)
    partial = partial_folder(out)
    lock = claim(out, LOCK)
    try:
        with lock:
            remove_scratch(partial)  # what a power cut left
            if not can_resume(out):
                clear(partial, partial / LOCK)
            elif not resume:
                raise FedGATError(f"{out} has an unfinished run. To start again, remove it.")
            yield partial
            remove_scratch(partial)
            publish(partial, out)
        # Only now: until the rename, a crash had to be able to resume.
        for home in (out, *out.glob("sites/*")):
            shutil.rmtree(Checkpoints(home).folder, ignore_errors=True)
        (out / LOCK).unlink(missing_ok=True)
    except (FedGATError, OSError) as error:
        raise FedGATError(f"{str(error).rstrip('.')}.{resume_hint(out)}") from error
    finally:
        tidy(out)
