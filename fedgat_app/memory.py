"""How the process gets its memory from glibc. With any other C library these do nothing."""

import ctypes
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def reuse_freed_memory() -> None:
    """Make the process keep large freed blocks, and use them again.

    Mapping each tensor afresh takes 40% of an epoch.
    """
    if libc := _glibc():
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_ARENA_MAX, 1)  # other threads' arenas map any block over 64 MB


def return_freed_memory() -> None:
    """Hand the freed blocks that the process has kept back to the system."""
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
