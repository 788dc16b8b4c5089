"""How a simulation divides this machine's cores."""

import joblib


def divide_cores(sites: int, threads: int) -> tuple[int, int]:
    """How many sites work at once, and with how many threads each.

    Every engine divides them the same way, since the thread count decides the last bits.
    """
    cores = joblib.cpu_count()
    threads = threads or max(cores // sites, 1)
    return min(max(cores // threads, 1), sites), threads
