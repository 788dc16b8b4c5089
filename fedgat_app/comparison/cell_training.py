"""Training the cells that a comparison's folder lacks, side by side in worker processes."""

import math
import os
import time
import warnings
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import joblib

from fedgat_app.comparison import detectors
from fedgat_app.comparison.comparison_folder import ComparisonFolder
from fedgat_app.comparison.grid import SettingsGrid
from fedgat_app.config import Config
from fedgat_app.errors import FedGATError
from fedgat_app.progress import Say
from fedgat_app.storage.janitor import Janitor, end_with

QUIET_SECONDS = 20  # the least time between two lines of one task's progress
RUN, BASELINES = "run", "baselines"


@dataclass(frozen=True)
class CellTask:
    """A cell to train."""

    kind: str  # RUN or BASELINES
    config: Config
    title: str  # for progress lines


def cell_tasks(grid: SettingsGrid) -> list[CellTask]:
    """Every cell of the grid, seed by seed, so that one cut short can finish with fewer seeds."""
    tasks = []
    for seed in grid.seeds:
        for setting in grid.settings:
            tasks.append(CellTask(RUN, setting.federated(seed), f"{setting.label}, seed {seed}"))
            tasks.append(CellTask(BASELINES, setting.alone(seed), f"baselines, seed {seed}"))
    return tasks


def train_missing(
    tasks: dict[str, CellTask],
    sites: dict[str, Path],
    folder: ComparisonFolder,
    jobs: int | None,
    say: Say,
) -> None:
    """Train each of `tasks`, by its file's name, that is not in the folder yet.

    `say` is sent to the workers, so it has to be picklable.
    """
    missing = {name: task for name, task in tasks.items() if not (folder.cells / name).exists()}
    finished = len(tasks) - len(missing)
    cores = joblib.cpu_count()
    # From all the tasks, not the missing ones, since the thread count decides the last bits.
    jobs = min(jobs or cores, len(tasks))
    cores_each = max(cores // jobs, 1)
    say(f"{len(missing)} of {len(tasks)} runs to do, up to {jobs} at a time.")
    if not missing:
        return
    parallel = joblib.Parallel(
        min(jobs, len(missing)),
        return_as="generator_unordered",
        batch_size=1,
        initializer=end_with,
        initargs=(os.getpid(),),
    )
    calls = (
        joblib.delayed(_train_cell)(name, task, sites, folder, cores_each, say)
        for name, task in missing.items()
    )
    try:
        with warnings.catch_warnings():
            # joblib takes any worker that grew by 300 MB for a leak, and replaces it between tasks.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            with closing(parallel(calls)) as lines:
                for count, line in enumerate(lines, finished + 1):
                    say(f"[{count}/{len(tasks)}] {line}")
    except BrokenExecutor:
        raise FedGATError(
            "A worker was killed, most likely for want of memory. Run again with fewer --jobs: "
            "what has finished is kept."
        ) from None


def _train_cell(
    name: str,
    task: CellTask,
    sites: dict[str, Path],
    folder: ComparisonFolder,
    cores: int,
    say: Say,
) -> str:
    """In a worker: train one cell, keep it in the folder, and return a line that says so."""
    started = last_said = time.monotonic()

    def say_seldom(line: str) -> None:
        nonlocal last_said
        if time.monotonic() - last_said > QUIET_SECONDS:
            last_said = time.monotonic()
            say(f"  {task.title}: {line}")

    if task.kind == RUN:
        train = detectors.federated
        threads = task.config.threads or max(cores // len(sites), 1)  # for each site
    else:
        train = detectors.baselines
        threads = task.config.threads or cores
    # A janitor of its own, since a worker can write for a moment after the command has ended.
    # SIGTERM is left to kill a worker, so that the command reports it.
    with Janitor(catch_sigterm=False) as janitor:
        run = janitor.folder(folder.scratch)
        cell = train(sites, task.config, run, threads, say_seldom)
        cell.save(run / name)
        folder.keep_cell(run / name)
    return f"{task.title}: done in {math.ceil(time.monotonic() - started)} s"
