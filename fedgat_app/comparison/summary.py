"""From the test scores to the rows of results.csv and the answer in comparison.json.

`rows` is always the table that `result_rows` returns.
"""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel

from fedgat_app.comparison import bootstrap
from fedgat_app.comparison.bootstrap import Resampled, defined_mean, estimate
from fedgat_app.comparison.cell import FEDERATED, OWN, Tested
from fedgat_app.comparison.setting_runs import Series, SettingRuns, series_by_name
from fedgat_app.metrics import FIGURES, figures


def result_rows(compared: list[SettingRuns], budget: float) -> pd.DataFrame:
    """The table in results.csv: a row for each setting, seed, site and detector."""

    @cache  # settings share their baselines
    def measure(tested: Tested) -> dict[str, Any]:
        measured = figures(tested.labels, tested.logits, tested.alerts, [])
        return measured | {
            "validation_pr_auc": tested.validation_pr_auc,
            "budget_alerts": int(bootstrap.alerts_within(budget, measured["rows"])),
            "budget_found": bootstrap.found_within(tested, budget),
        }

    rows = []
    for runs in compared:
        for (seed, site, detector), tested in runs.tested().items():
            key = {"setting": runs.setting.label, "seed": seed, "site": site, "detector": detector}
            rows.append(key | measure(tested))
    return pd.DataFrame(rows).astype(dict.fromkeys([*FIGURES, "validation_pr_auc"], float))


def best_on_validation(compared: list[SettingRuns], rows: pd.DataFrame) -> SettingRuns:
    """The setting that the report opens with. One that shares no model comes last."""
    pr_auc = rows[rows.detector == FEDERATED].groupby("setting").validation_pr_auc.mean().fillna(0)
    return max(compared, key=lambda runs: (runs.strategy != "local", pr_auc[runs.setting.label]))


def gains(runs: SettingRuns, rows: pd.DataFrame, budget: float) -> dict[str, Any]:
    """One setting's entry in comparison.json: what it gains at each site, and over all."""
    by_site = _resampled_gains(runs, budget)
    rows = rows[rows.setting == runs.setting.label]
    sites = {}
    for site, gain in by_site.items():
        sites[site] = _gain_entry(rows[rows.site == site], [gain]) | _notes(runs, site)
    return {
        "config": runs.setting.config.settings(),
        "joins": runs.joins,
        "overall": _gain_entry(rows, list(by_site.values())),
        "sites": sites,
    }


def over_seeds(
    compared: list[SettingRuns], best: SettingRuns, rows: pd.DataFrame
) -> dict[str, Any]:
    """Each series' mean over sites: its mean and deviation over seeds, and p against the best."""

    def by_seed(series: Series) -> pd.DataFrame:
        return series.rows_in(rows).groupby("seed")[list(FIGURES)].mean()

    reference = by_seed(Series(best, FEDERATED))
    table = {}
    for name, series in series_by_name(compared).items():
        entry: dict[str, Any] = {}
        for figure, values in by_seed(series).items():
            entry[figure] = {
                "mean": _none_if_nan(values.mean()),
                "deviation": _none_if_nan(values.std()),
                "p": _paired_p(reference[figure], values),
            }
        entry["is_reference"] = series.runs is best and series.detector == FEDERATED
        table[name] = entry
    return table


def _resampled_gains(runs: SettingRuns, budget: float) -> dict[str, Resampled]:
    """By site, the federated detector less own trees in each resample, as a mean over seeds."""
    tested = {
        (seed, site, detector): each
        for (seed, site, detector), each in runs.tested().items()
        if detector in (OWN, FEDERATED)
    }
    drawn = dict(zip(tested, bootstrap.resample(list(tested.values()), budget), strict=True))
    by_site = {}
    for site in runs.sites:
        pairs = [(drawn[seed, site, FEDERATED], drawn[seed, site, OWN]) for seed in runs.seeds]
        by_site[site] = Resampled(
            pr_auc=defined_mean([joined.pr_auc - alone.pr_auc for joined, alone in pairs]),
            found=np.mean([joined.found - alone.found for joined, alone in pairs], axis=0),
        )
    return by_site


def _gain_entry(rows: pd.DataFrame, site_gains: list[Resampled]) -> dict[str, Any]:
    """The figures of some sites together: PR-AUC is averaged over them, and counts are added."""
    columns = ["pr_auc", "budget_found", "budget_alerts", "positives"]
    by_detector = rows.groupby(["detector", "site"])[columns].mean().groupby("detector")
    totals = by_detector.sum()
    return {
        "pr_auc": {name: _none_if_nan(mean) for name, mean in by_detector.pr_auc.mean().items()},
        "pr_auc_gain": estimate(defined_mean([gain.pr_auc for gain in site_gains])),
        "alerts": float(totals.budget_alerts[OWN]),
        "frauds": float(totals.positives[OWN]),
        "found": totals.budget_found.to_dict(),
        "found_gain": estimate(np.sum([gain.found for gain in site_gains], axis=0)),
    }


def _notes(runs: SettingRuns, site: str) -> dict[str, Any]:
    """A site's notes from one seed: one that finds the labels noisy, else the first with a note."""
    reports = [run.facts["sites"][site] for run in runs.federated]
    seed, report = max(
        zip(runs.seeds, reports, strict=True),
        key=lambda pair: (bool(pair[1]["noisy_labels"]), bool(pair[1]["notes"])),
    )
    notes = list(report["notes"])
    if len(runs.seeds) > 1:
        notes = [f"{note} (Seed {seed}.)" for note in notes]
    return {"noisy_labels": report["noisy_labels"], "notes": notes}


def _paired_p(one: pd.Series, other: pd.Series) -> float | None:
    """The two-tailed t-test's p. None where the differences do not vary, as with a single seed."""
    deviation = (one - other).std()
    if np.isnan(deviation) or deviation <= 1e-12:
        return None
    return float(ttest_rel(one, other, nan_policy="omit").pvalue)


def _none_if_nan(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
