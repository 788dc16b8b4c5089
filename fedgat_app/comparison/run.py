"""A whole comparison: train what is missing, then write the results."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from fedgat_app import __version__
from fedgat_app.comparison import bootstrap, summary
from fedgat_app.comparison.cell import ArrayPool, Cell
from fedgat_app.comparison.cell_training import BASELINES, RUN, cell_tasks, train_missing
from fedgat_app.comparison.comparison_folder import (
    ANSWER_FILE,
    RESULTS_FILE,
    ComparisonFolder,
    cell_name,
    open_comparison,
)
from fedgat_app.comparison.grid import SettingsGrid, make_grid
from fedgat_app.comparison.paper_figures import TimeScale, draw_paper_figures
from fedgat_app.comparison.setting_runs import SettingRuns
from fedgat_app.config import Config, Scalar
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.data.spec import find_sites
from fedgat_app.errors import FedGATError
from fedgat_app.report.comparison_page import write_comparison_page
from fedgat_app.report.console import printable
from fedgat_app.storage.documents import read_json, write_json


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
    """Measure what joining adds at each site, as `fedgat compare` does.

    Args:
        sites: A folder of site folders, or one site's folder.
        out: Where results.csv, report.html and comparison.json go. It is new, or holds a
            comparison that this one resumes or extends.
        settings: The values to try, by setting. Every combination is run.
        seeds: How many seeds to run, from the setting `seed` on.
        budget: The share of each site's labelled test rows that can be alerts, such as 0.02.
        jobs: How many runs to train at a time. None is one for each core.
        verbose: Whether to print progress.

    Returns:
        The contents of comparison.json.

    Raises:
        FedGATError: For a mistake in the arguments or the sites' files, with what to do about it.
    """
    if not 0 < budget <= 1:
        raise FedGATError(f"The budget is a share of the rows, such as 2% or 0.02, not {budget:g}.")
    if jobs is not None and jobs < 1:
        raise FedGATError(f"jobs must be 1 or more, not {jobs}.")
    say = partial(_say, verbose)
    grid = make_grid(settings or {}, seeds)
    site_folders = find_sites(Path(sites).resolve())
    for line in grid.skipped:
        say(line)
    fingerprints, time_scale = _survey(site_folders)
    tasks = {cell_name(task.kind, task.config, fingerprints): task for task in cell_tasks(grid)}

    with open_comparison(Path(out).resolve(), set(tasks), fingerprints) as folder:
        train_missing(tasks, site_folders, folder, jobs, say)
        compared = _load_cells(grid, folder, fingerprints)
        say("Resampling the test rows, and drawing the report.")
        rows = summary.result_rows(compared, budget)
        best = summary.best_on_validation(compared, rows)
        gains = {runs.setting.label: summary.gains(runs, rows, budget) for runs in compared}
        answer = {
            "version": __version__,
            "budget": budget,
            "resamples": bootstrap.RESAMPLES,
            "seeds": grid.seeds,
            "best": best.setting.label,
            "settings": gains,
            "over_seeds": summary.over_seeds(compared, best, rows),
            "searched": [cell.facts for cell in best.baselines],
            "skipped": grid.skipped,
            "data": fingerprints,
            "cells": sorted(tasks),
        }
        rows.to_csv(folder.scratch / RESULTS_FILE, index=False)
        write_json(folder.scratch / ANSWER_FILE, answer)
        pictures = draw_paper_figures(compared, best, rows, time_scale)
        write_comparison_page(answer, best.federated[0].facts, pictures, folder.scratch)
        folder.publish_results()
    return read_json(folder.out / ANSWER_FILE)


def _survey(site_folders: dict[str, Path]) -> tuple[dict[str, str], TimeScale]:
    """Read every site's files, for their fingerprints and the scale of their times."""
    fingerprints = {}
    time_scale = TimeScale()
    for site, path in site_folders.items():
        ledger = read_ledger(path)
        fingerprints[site] = ledger.fingerprint
        if ledger.policy.vectors is False:  # the fingerprint leaves this rule out
            fingerprints[site] += " without vectors"
        if ledger.clock:
            time_scale = TimeScale(ledger.clock, ledger.time_unit)
        del ledger  # before the next is read
    return fingerprints, time_scale


def _load_cells(
    grid: SettingsGrid, folder: ComparisonFolder, fingerprints: dict[str, str]
) -> list[SettingRuns]:
    """Every setting's finished cells."""
    arrays: ArrayPool = {}
    loaded: dict[str, Cell] = {}  # settings share their baselines

    def load(kind: str, config: Config) -> Cell:
        name = cell_name(kind, config, fingerprints)
        if name not in loaded:
            loaded[name] = Cell.load(folder.cells / name, arrays)
        return loaded[name]

    return [
        SettingRuns(
            setting,
            grid.seeds,
            federated=[load(RUN, setting.federated(seed)) for seed in grid.seeds],
            baselines=[load(BASELINES, setting.alone(seed)) for seed in grid.seeds],
        )
        for setting in grid.settings
    ]


def _say(verbose: bool, line: str) -> None:
    """Print a line of progress. Not a closure, since it is sent to the workers."""
    if verbose:
        print(printable(line), flush=True)
