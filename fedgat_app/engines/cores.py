"""How a simulation divides this machine's cores."""

import joblib


def divide_cores(sites: int, threads: int) -> tuple[int, int]:
    """How many sites work at once, and with how many threads each.

    `threads` is the setting, where 0 shares the cores evenly.
    Every engine divides them the same way, since the thread count decides the last bits.
    """
    cores = joblib.cpu_count()
    if not threads:
        threads = max(cores // sites, 1)
    workers = max(cores // threads, 1)
    return min(workers, sites), threads
