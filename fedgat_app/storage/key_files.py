"""Files that hold a key."""

from pathlib import Path


def write_secret(path: Path, secret: bytes) -> None:
    """Write a new file that only this user can read."""
    path.touch(mode=0o600)
    path.write_bytes(secret)
