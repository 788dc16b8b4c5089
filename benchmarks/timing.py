"""Timing that the benchmarks share."""

import os
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    gibibytes: float  # the peak of resident memory, summed over the command's processes
    output: str


def measure(*command: object, **options: object) -> Measured:
    """Run a command in its own process. Pages that its processes share count for each."""
    started, ended, peak = time.perf_counter(), threading.Event(), 0

    def watch(root: psutil.Process) -> None:
        nonlocal peak
        while not ended.wait(0.25):
            with suppress(psutil.Error):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))

    arguments = [*map(str, command)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **options) as process:
        threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    ended.set()
    if status:
        raise SystemExit(f"Failed: {' '.join(arguments)}")
    largest = usage.ru_maxrss * 1024  # one process's exact peak, which samples can miss
    return Measured(time.perf_counter() - started, max(peak, largest) / 2**30, output)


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
