"""Output folders that appear whole or not at all, and never replace anything."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedgat_app.errors import FedGATError


def partial_folder(out: Path) -> Path:
    """Where `out` is written until it is complete: a sibling, so that a rename finishes it."""
    out = out.resolve()
    return out.parent / f"{out.name}.partial"


def check_free(out: Path) -> None:
    """Refuse an `out` that exists, unless it is an empty folder."""
    try:
        taken = out.exists() and (not out.is_dir() or any(out.iterdir()))
    except OSError as error:
        raise _unwritable(out, error) from error
    if taken:
        raise FedGATError(f"{out} already exists. Choose another folder, or remove it first.")


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a folder to write in. It becomes `out` on success and is removed on any failure."""
    check_free(out)
    partial = partial_folder(out)
    if partial.exists():
        raise FedGATError(
            f"{partial} exists: another command is writing {out}, or one was killed. "
            "If none is running, remove it and try again."
        )
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise _unwritable(out, error) from error
    try:
        yield partial
        publish(partial, out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def publish(partial: Path, out: Path) -> None:
    check_free(out)  # something may have appeared there during a long job
    final = out.resolve()
    try:
        if final.exists():
            final.rmdir()  # Windows does not rename onto an empty folder
        partial.rename(final)
    except OSError as error:
        raise _unwritable(out, error) from error


def _unwritable(out: Path, error: OSError) -> FedGATError:
    return FedGATError(f"Cannot write {out}: {error.strerror}.")
