"""A whole comparison: train what is missing, side by side, then write the results."""

import math
import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import joblib

from fedgat_app import __version__
from fedgat_app.comparison import bootstrap, detectors, summary
from fedgat_app.comparison.cell import Cell
from fedgat_app.comparison.comparison_folder import (
    ANSWER_FILE,
    RESULTS_FILE,
    ComparisonFolder,
    cell_name,
    opened,
)
from fedgat_app.comparison.figures import draw_figures
from fedgat_app.comparison.grid import SettingsGrid, make_grid
from fedgat_app.config import Config, Scalar
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.data.spec import find_sites
from fedgat_app.errors import FedGATError
from fedgat_app.report.comparison_page import write_comparison_page
from fedgat_app.report.console import printable
from fedgat_app.report.page import REPORT_FILE
from fedgat_app.storage.documents import read_json, write_json
from fedgat_app.storage.janitor import Janitor, end_with

QUIET_SECONDS = 20  # the least time between two lines of one task's progress
RUN, BASELINES = "run", "baselines"


@dataclass(frozen=True)
class CellTask:
    kind: str
    config: Config
    title: str


def compare(
    sites: str | PathLike[str],
    out: str | PathLike[str],
    settings: Mapping[str, Sequence[Scalar]] | None = None,
    *,
    seeds: int,
    budget: float,
    jobs: int | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Write results.csv, report.html and comparison.json into `out`, and return the last.

    `settings` lists each key's values. `budget` is the share of test rows that can be alerts.
    """
    if not 0 < budget <= 1:
        raise FedGATError(f"The budget is a share of the rows, such as 2% or 0.02, not {budget:g}.")
    if jobs is not None and jobs < 1:
        raise FedGATError(f"jobs must be 1 or more, not {jobs}.")
    say = partial(_say, verbose)
    grid, folders = make_grid(settings or {}, seeds), find_sites(Path(sites).resolve())
    for line in grid.skipped:
        say(line)
    fingerprints, clock = _survey(folders)
    name_of = partial(cell_name, fingerprints=fingerprints)
    tasks = {name_of(task.kind, task.config): task for task in _tasks(grid)}
    with opened(Path(out).resolve(), set(tasks), fingerprints) as folder:
        _train_missing(tasks, folders, folder, jobs, say)
        trials = _load_trials(grid, lambda kind, config: folder.cells / name_of(kind, config))
        say("Resampling the test rows, and drawing the report.")
        rows = summary.result_rows(trials, budget)
        best = summary.best_on_validation(trials, rows)
        answer = {
            "version": __version__,
            "budget": budget,
            "resamples": bootstrap.RESAMPLES,
            "seeds": grid.seeds,
            "best": best.setting.label,
            "settings": {t.setting.label: summary.gains(t, rows, budget) for t in trials},
            "over_seeds": summary.over_seeds(trials, best, rows),
            "searched": [cell.facts for cell in best.baselines],
            "skipped": grid.skipped,
            "data": fingerprints,
            "cells": sorted(tasks),
        }
        rows.to_csv(folder.scratch / RESULTS_FILE, index=False)
        write_json(folder.scratch / ANSWER_FILE, answer)
        figures = draw_figures(trials, best, rows, clock, folder.scratch)
        write_comparison_page(answer, best.runs[0].facts, figures, folder.scratch)
        for name in (RESULTS_FILE, REPORT_FILE, ANSWER_FILE):
            (folder.scratch / name).replace(folder.out / name)
    return read_json(folder.out / ANSWER_FILE)


def _survey(folders: dict[str, Path]) -> tuple[dict[str, str], tuple[str | None, float]]:
    """Each site's fingerprint, and the clock and unit of their times."""
    fingerprints = {}
    clock: tuple[str | None, float] = None, 1.0
    for site, path in folders.items():
        ledger = read_ledger(path)
        fingerprints[site] = ledger.fingerprint
        if ledger.policy.vectors is False:  # the fingerprint leaves this rule out
            fingerprints[site] += " without vectors"
        clock = (ledger.clock, ledger.time_unit) if ledger.clock else clock
        del ledger  # before the next is read
    return fingerprints, clock


def _tasks(grid: SettingsGrid) -> list[CellTask]:
    """Seed by seed, so that an interrupted comparison can be finished with fewer."""
    return [
        task
        for seed in grid.seeds
        for setting in grid.settings
        for task in (
            CellTask(RUN, setting.federated(seed), f"{setting.label}, seed {seed}"),
            CellTask(BASELINES, setting.alone(seed), f"baselines, seed {seed}"),
        )
    ]


def _load_trials(
    grid: SettingsGrid, path_of: Callable[[str, Config], Path]
) -> list[summary.SettingRuns]:
    load = cache(partial(Cell.load, arrays={}))
    return [
        summary.SettingRuns(
            setting,
            grid.seeds,
            [load(path_of(RUN, setting.federated(seed))) for seed in grid.seeds],
            [load(path_of(BASELINES, setting.alone(seed))) for seed in grid.seeds],
        )
        for setting in grid.settings
    ]


def _train_missing(
    tasks: dict[str, CellTask],
    sites: dict[str, Path],
    folder: ComparisonFolder,
    jobs: int | None,
    say: Callable[[str], None],
) -> None:
    missing = {name: task for name, task in tasks.items() if not (folder.cells / name).exists()}
    finished, cores = len(tasks) - len(missing), joblib.cpu_count()
    # From all the tasks, not the missing ones, since the thread count decides the last bits.
    jobs = min(jobs or cores, len(tasks))
    share = max(cores // jobs, 1)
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
    calls = (joblib.delayed(_train)(n, t, sites, folder, share, say) for n, t in missing.items())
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


def _train(
    name: str,
    task: CellTask,
    sites: dict[str, Path],
    folder: ComparisonFolder,
    cores: int,
    say: Callable[[str], None],
) -> str:
    started = spoke = time.monotonic()

    def progress(line: str) -> None:
        nonlocal spoke
        if time.monotonic() - spoke > QUIET_SECONDS:
            spoke = time.monotonic()
            say(f"  {task.title}: {line}")

    train = detectors.federated if task.kind == RUN else detectors.baselines
    threads = task.config.threads or max(cores // (len(sites) if task.kind == RUN else 1), 1)
    # A janitor of its own, since a worker can write for a moment after the command has ended.
    # SIGTERM is left to kill a worker, so that the command reports it.
    with Janitor(catch_sigterm=False) as janitor:
        run = janitor.folder(folder.scratch)
        train(sites, task.config, run, threads, progress).save(run / name)
        (run / name).replace(folder.cells / name)
    return f"{task.title}: done in {math.ceil(time.monotonic() - started)} s"


def _say(verbose: bool, line: str) -> None:
    """Workers print for themselves, so this has to be a function that can be sent to them."""
    if verbose:
        print(printable(line), flush=True)
