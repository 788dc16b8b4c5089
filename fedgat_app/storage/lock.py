"""A lock file, which its holder loses however it ends."""

from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from fedgat_app.errors import FedGATError


def hold(path: Path, if_busy: str, *, wait: float = 0) -> AcquireReturnProxy:
    """Take the lock, for use in a `with` block. Any thread may release it.

    Raises FedGATError with the message `if_busy` if another still holds it after `wait` seconds.
    """
    try:
        return FileLock(path, timeout=wait, thread_local=False).acquire()
    except Timeout:
        raise FedGATError(if_busy) from None
