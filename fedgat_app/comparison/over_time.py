"""F1 through the test period, for the paper's Figure 6."""

import numpy as np
import pandas as pd

from fedgat_app.arrays import Flags, Floats, Index
from fedgat_app.comparison.bootstrap import defined_mean
from fedgat_app.comparison.cell import FEDERATED, Tested
from fedgat_app.comparison.setting_runs import Series, SettingRuns, series_by_name

SLICES = 8  # of about equal numbers of rows


def f1_over_time(compared: list[SettingRuns]) -> pd.DataFrame:
    """F1 over all sites and seeds: a column for each series, and a row for each slice.

    The index holds each slice's last time. The table is empty if the test rows have no times.
    """
    first_seeds = [runs.federated[0].tested[FEDERATED] for runs in compared]
    times = np.concatenate([tested.time for sites in first_seeds for tested in sites.values()])
    if np.isnan(times).all():
        return pd.DataFrame()
    ends = np.unique(np.nanquantile(times, np.arange(1, SLICES + 1) / SLICES, method="lower"))
    columns = {name: _f1(series, ends) for name, series in series_by_name(compared).items()}
    return pd.DataFrame(columns, index=ends)


def _f1(series: Series, ends: Floats) -> Floats:
    """For each slice, the mean over the labels that have a case in it."""
    outcomes = [
        _outcomes(tested, ends)
        for (_, _, detector), tested in series.runs.tested().items()
        if detector == series.detector
    ]
    hits, alerts, cases = np.sum(outcomes, axis=0)
    return defined_mean(list(2 * hits / np.where(cases, alerts + cases, np.nan)))


def _outcomes(tested: Tested, ends: Floats) -> list[list[Index]]:
    """Counts of hits, alerts and cases: [3, labels, slices]. Rows with no time are in none."""
    cases = tested.labels == 1
    alerts = tested.alerts & ~np.isnan(tested.labels)

    def by_slice(chosen: Flags) -> Index:
        times = tested.time[chosen & ~np.isnan(tested.time)]
        return np.bincount(np.searchsorted(ends[:-1], times), minlength=len(ends))

    return [[by_slice(column) for column in kind.T] for kind in (cases & alerts, alerts, cases)]
