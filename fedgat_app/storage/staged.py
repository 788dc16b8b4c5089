"""Output folders that appear whole or not at all, and never replace anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import AcquireReturnProxy

from fedgat_app.errors import FedGATError
from fedgat_app.storage.janitor import Janitor, clear
from fedgat_app.storage.lock import hold

LOCK = "fedgat-output.lock"  # marks a partial folder as ours, and is held while it is written


def partial_folder(out: Path) -> Path:
    """Where `out` is written until it is complete: a sibling, so that a rename finishes it."""
    out = out.resolve()
    return out.parent / f"{out.name}.partial"


def check_free(out: Path) -> None:
    """Refuse an `out` that exists, unless it is an empty folder."""
    try:
        taken = not _is_free(out)
    except OSError as error:
        raise _unwritable(out, error) from error
    if taken:
        raise FedGATError(f"{out} already exists. Choose another folder, or remove it first.")


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a folder to write in. It becomes `out` on success, and is removed on any other end."""
    check_free(out)
    partial, final = partial_folder(out), out.resolve()
    with Janitor() as janitor:
        janitor.remove_at_end(partial, lock=partial / LOCK)
        with claim(out, LOCK):
            clear(partial, partial / LOCK)  # what a power cut left
            yield partial
            publish(partial, out)
            (final / LOCK).unlink()


def claim(out: Path, lock: str) -> AcquireReturnProxy:
    """Make or take over the partial folder of `out`, and hold the file `lock` in it."""
    partial = partial_folder(out)
    try:
        # An empty one is what a command leaves if it is killed just before it takes the lock.
        is_ours = not partial.is_symlink() and ((partial / lock).exists() or _is_free(partial))
        if not is_ours:
            raise FedGATError(f"{partial} is in the way. Remove it, or choose another folder.")
        partial.mkdir(parents=True, exist_ok=True)
        return hold(partial / lock, f"Another command is writing {out}.")
    except OSError as error:
        raise _unwritable(out, error) from error


def publish(partial: Path, out: Path) -> None:
    """Rename a complete partial folder to `out`."""
    check_free(out)  # something may have appeared there during a long job
    final = out.resolve()
    try:
        if final.exists():
            final.rmdir()  # Windows does not rename onto an empty folder
        partial.rename(final)
    except OSError as error:
        raise _unwritable(out, error) from error


def _is_free(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _unwritable(out: Path, error: OSError) -> FedGATError:
    return FedGATError(f"Cannot write {out}: {error.strerror}.")
