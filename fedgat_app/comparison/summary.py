"""From the test scores to the rows of results.csv and the answer in comparison.json."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import ttest_rel

from fedgat_app.arrays import Floats
from fedgat_app.comparison import bootstrap
from fedgat_app.comparison.bootstrap import Resampled, defined_mean, estimate
from fedgat_app.comparison.cell import DETECTORS, FEDERATED, NETWORK, OWN, POOLED, Cell, Tested
from fedgat_app.comparison.grid import Setting
from fedgat_app.metrics import FIGURES, figures
from fedgat_app.report.comparison_page import NAMES

SLICES = 8  # of the test period


@dataclass(frozen=True)
class SettingRuns:
    """One setting's runs and baselines, a pair for each seed."""

    setting: Setting
    seeds: list[int]
    runs: list[Cell]
    baselines: list[Cell]

    @property
    def sites(self) -> list[str]:
        return list(self.runs[0].tested[FEDERATED])

    @property
    def joins(self) -> bool:
        """Whether sites learn anything from each other: weights, or what they exchange."""
        exchanges = any(site["boundary"] for site in self.runs[0].facts["sites"].values())
        return len(self.sites) > 1 and (exchanges or self.setting.config.strategy != "local")

    def tested(self) -> dict[tuple[int, str, str], Tested]:
        """By seed, site and detector."""
        tested: dict[tuple[int, str, str], Tested] = {}
        for seed, run, baseline in zip(self.seeds, self.runs, self.baselines, strict=True):
            both = run.tested | baseline.tested
            for site in self.sites:
                if not np.array_equal(both[OWN][site].keys, both[FEDERATED][site].keys):
                    raise AssertionError(f"The detectors were tested on different rows at {site}.")
                tested |= {(seed, site, d): both[d][site] for d in DETECTORS if d in both}
        return tested


def result_rows(trials: list[SettingRuns], budget: float) -> pd.DataFrame:
    @cache  # settings share their baselines
    def measure(tested: Tested) -> dict[str, Any]:
        measured = figures(tested.labels, tested.logits, tested.alerts, [])
        return measured | {
            "validation_pr_auc": tested.validation_pr_auc,
            "budget_alerts": int(bootstrap.alerts_within(budget, measured["rows"])),
            "budget_found": bootstrap.found_within(tested, budget),
        }

    rows = [
        {"setting": trial.setting.label, "seed": seed, "site": site, "detector": detector}
        | measure(tested)
        for trial in trials
        for (seed, site, detector), tested in trial.tested().items()
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys([*FIGURES, "validation_pr_auc"], float))


def best_on_validation(trials: list[SettingRuns], rows: pd.DataFrame) -> SettingRuns:
    """The setting that the report opens with. One that shares no model comes last."""
    merit = rows[rows.detector == FEDERATED].groupby("setting").validation_pr_auc.mean().fillna(0)
    return max(trials, key=lambda t: (t.setting.config.strategy != "local", merit[t.setting.label]))


def gains(trial: SettingRuns, rows: pd.DataFrame, budget: float) -> dict[str, Any]:
    """The federated detector less own trees, as means over seeds: by site, and over all sites."""
    tested = {key: each for key, each in trial.tested().items() if key[2] in (OWN, FEDERATED)}
    drawn = dict(zip(tested, bootstrap.resample(list(tested.values()), budget), strict=True))
    rows = rows[rows.setting == trial.setting.label]

    def gain_at(site: str) -> Resampled:
        pairs = [(drawn[s, site, FEDERATED], drawn[s, site, OWN]) for s in trial.seeds]
        return Resampled(
            defined_mean([joined.pr_auc - alone.pr_auc for joined, alone in pairs]),
            np.mean([joined.found - alone.found for joined, alone in pairs], axis=0),
        )

    by_site = {site: gain_at(site) for site in trial.sites}

    def entry(sites: list[str]) -> dict[str, Any]:
        numbers = ["pr_auc", "budget_found", "budget_alerts", "positives"]
        means = rows[rows.site.isin(sites)].groupby(["detector", "site"])[numbers].mean()
        totals = means.groupby("detector").sum()
        return {
            "pr_auc": {d: _plain(v) for d, v in means.groupby("detector").pr_auc.mean().items()},
            "pr_auc_gain": estimate(defined_mean([by_site[site].pr_auc for site in sites])),
            "alerts": float(totals.budget_alerts[OWN]),
            "frauds": float(totals.positives[OWN]),
            "found": totals.budget_found.to_dict(),
            "found_gain": estimate(np.sum([by_site[site].found for site in sites], axis=0)),
        }

    return {
        "config": trial.setting.config.settings(),
        "joins": trial.joins,
        "overall": entry(trial.sites),
        "sites": {site: entry([site]) | _notes(trial, site) for site in trial.sites},
    }


def _notes(trial: SettingRuns, site: str) -> dict[str, Any]:
    """From one seed: one that finds the labels noisy, else the first that has a note."""
    reports = [run.facts["sites"][site] for run in trial.runs]
    seed, report = max(
        zip(trial.seeds, reports, strict=True),
        key=lambda pair: (bool(pair[1]["noisy_labels"]), bool(pair[1]["notes"])),
    )
    which = f" (Seed {seed}.)" * (len(reports) > 1)
    return {"noisy_labels": report["noisy_labels"], "notes": [n + which for n in report["notes"]]}


def series(trials: list[SettingRuns]) -> dict[str, tuple[SettingRuns, str]]:
    """Each distinct detector by name, with a setting whose rows hold it."""
    named = {}
    shared = len({trial.setting.alone(0) for trial in trials}) == 1
    for detector in DETECTORS:
        for trial in trials[:1] if shared and detector in (OWN, POOLED) else trials:
            is_repeat = detector == NETWORK and not trial.setting.config.trees
            if is_repeat or (detector == POOLED and len(trial.sites) == 1):
                continue
            name = "FedGAT alone" if detector == FEDERATED and not trial.joins else NAMES[detector]
            if len(trials) > 1 and not (shared and detector in (OWN, POOLED)):
                name += f", {trial.setting.label}"
            named[name] = trial, detector
    return named


def rows_of(rows: pd.DataFrame, trial: SettingRuns, detector: str) -> pd.DataFrame:
    return rows[(rows.setting == trial.setting.label) & (rows.detector == detector)]


def over_seeds(trials: list[SettingRuns], best: SettingRuns, rows: pd.DataFrame) -> dict[str, Any]:
    """Each series' mean over sites: its mean and deviation over seeds, and p against the best."""

    def by_seed(trial: SettingRuns, detector: str) -> pd.DataFrame:
        return rows_of(rows, trial, detector).groupby("seed")[list(FIGURES)].mean()

    reference = by_seed(best, FEDERATED)
    return {
        name: {
            figure: {
                "mean": _plain(values.mean()),
                "deviation": _plain(values.std()),
                "p": paired_p(reference[figure], values),
            }
            for figure, values in by_seed(trial, detector).items()
        }
        | {"is_reference": trial is best and detector == FEDERATED}
        for name, (trial, detector) in series(trials).items()
    }


def paired_p(one: pd.Series, other: pd.Series) -> float | None:
    """Two-tailed. None where the differences do not vary, as with a single seed."""
    if not (one - other).std() > 1e-12:
        return None
    return float(ttest_rel(one, other, nan_policy="omit").pvalue)


def f1_over_time(trials: list[SettingRuns]) -> pd.DataFrame:
    """Each series' F1 over all sites and seeds, in slices of the test rows, by their last time."""
    times = np.concatenate(
        [t.time for trial in trials for t in trial.runs[0].tested[FEDERATED].values()]
    )
    if np.isnan(times).all():
        return pd.DataFrame()
    ends = np.unique(np.nanquantile(times, np.arange(1, SLICES + 1) / SLICES, method="lower"))

    def f1(trial: SettingRuns, detector: str) -> Floats:
        each = [_outcomes(t, ends) for key, t in trial.tested().items() if key[2] == detector]
        hits, alerts, cases = np.sum(each, axis=0)
        return defined_mean(list(2 * hits / np.where(cases, alerts + cases, np.nan)))

    return pd.DataFrame({name: f1(*place) for name, place in series(trials).items()}, ends)


def _outcomes(tested: Tested, ends: Floats) -> list[list[NDArray[np.intp]]]:
    """Counts of hits, alerts and cases: [3, labels, slices]. Rows with no time are in none."""
    cases, alerts = tested.labels == 1, tested.alerts & ~np.isnan(tested.labels)

    def by_slice(chosen: NDArray[np.bool_]) -> NDArray[np.intp]:
        times = tested.time[chosen & ~np.isnan(tested.time)]
        return np.bincount(np.searchsorted(ends[:-1], times), minlength=len(ends))

    return [[by_slice(column) for column in kind.T] for kind in (cases & alerts, alerts, cases)]


def _plain(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
