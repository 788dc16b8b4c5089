"""A comparison's finished cells, by setting, and the series that its tables and charts list."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedgat_app.comparison.cell import DETECTORS, FEDERATED, NETWORK, OWN, POOLED, Cell, Tested
from fedgat_app.comparison.grid import Setting
from fedgat_app.report.headings import DETECTOR_HEADINGS


@dataclass(frozen=True)
class SettingRuns:
    """One setting's cells: a federation's run and the baselines, for each seed."""

    setting: Setting
    seeds: list[int]
    federated: list[Cell]
    baselines: list[Cell]

    @property
    def sites(self) -> list[str]:
        return list(self.federated[0].tested[FEDERATED])

    @property
    def strategy(self) -> str:
        return self.setting.config.strategy

    @property
    def joins(self) -> bool:
        """Whether sites learn anything from each other: weights, or what they exchange."""
        exchanges = any(site["boundary"] for site in self.federated[0].facts["sites"].values())
        return len(self.sites) > 1 and (exchanges or self.strategy != "local")

    def tested(self) -> dict[tuple[int, str, str], Tested]:
        """Every detector's test rows and scores, by seed, site and detector."""
        tested = {}
        for seed, run, baseline in zip(self.seeds, self.federated, self.baselines, strict=True):
            both = run.tested | baseline.tested
            for site in self.sites:
                if not np.array_equal(both[OWN][site].keys, both[FEDERATED][site].keys):
                    raise AssertionError(f"The detectors were tested on different rows at {site}.")
                for detector in DETECTORS:
                    if detector in both:
                        tested[seed, site, detector] = both[detector][site]
        return tested


class Series(NamedTuple):
    """One detector under one setting: a row of a table, or a colour in a chart."""

    runs: SettingRuns
    detector: str

    def rows_in(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Its own among the rows of results.csv."""
        return rows[(rows.setting == self.runs.setting.label) & (rows.detector == self.detector)]


def series_by_name(compared: list[SettingRuns]) -> dict[str, Series]:
    """Each distinct series, by the name that the report gives it.

    Baselines that all settings share are listed once, under the first setting.
    """
    share_baselines = len({runs.setting.alone(0) for runs in compared}) == 1
    named = {}
    for detector in DETECTORS:
        is_shared = share_baselines and detector in (OWN, POOLED)
        settings = compared[:1] if is_shared else compared
        for runs in settings:
            if detector == NETWORK and not runs.setting.config.trees:
                continue  # the network is then the federated detector itself
            if detector == POOLED and len(runs.sites) == 1:
                continue
            name = DETECTOR_HEADINGS[detector]
            if detector == FEDERATED and not runs.joins:
                name = "FedGAT alone"
            if len(settings) > 1:
                name += f", {runs.setting.label}"
            named[name] = Series(runs, detector)
    return named
