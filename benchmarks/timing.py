"""Timing that the benchmarks share."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    gibibytes: float  # peak resident memory of the largest process
    output: str


def measure(*command: object) -> Measured:
    """Run a command in its own process."""
    started = time.perf_counter()
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(map(str, command))}")
    return Measured(time.perf_counter() - started, usage.ru_maxrss / 2**20, output)


def median_seconds(work: Callable[[], object], device: str = "cpu", repeats: int = 3) -> float:
    """After one call to warm up."""
    import torch

    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])
