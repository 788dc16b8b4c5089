"""The counterparts of the FedGAT paper's Figures 3 to 11, from a comparison's own runs."""

from typing import NamedTuple

import pandas as pd

from fedgat_app.comparison.cell import FEDERATED, OWN
from fedgat_app.comparison.over_time import f1_over_time
from fedgat_app.comparison.setting_runs import SettingRuns, series_by_name
from fedgat_app.data.times import format_time
from fedgat_app.report import comparison_charts, run_charts
from fedgat_app.report.comparison_page import Picture
from fedgat_app.report.drawing import svg_uri
from fedgat_app.report.headings import FIGURE_HEADINGS


class TimeScale(NamedTuple):
    """A ledger's `clock` and `time_unit`, with which its times are shown."""

    clock: str | None = None
    unit: float = 1.0


def draw_paper_figures(
    compared: list[SettingRuns], best: SettingRuns, rows: pd.DataFrame, scale: TimeScale
) -> list[Picture]:
    """Draw the figures that this grid supports. `rows` are those of results.csv."""
    draw = _PaperFigures(compared, best, rows)
    has_partners = len(best.sites) > 1
    pictures = [draw.means()]
    f1 = f1_over_time(compared)
    if len(f1) > 1:
        pictures.append(draw.through_time(f1, scale))
    if has_partners:
        pictures.append(draw.alone_and_joined())
    if any(run.facts["rounds"] for runs in compared for run in runs.federated):
        pictures.append(draw.convergence())
    if has_partners:
        pictures += draw.similarity_and_weights()
    if has_partners and len({runs.strategy for runs in compared}) > 1:
        pictures.append(draw.strategies())
    return pictures


class _PaperFigures:
    """A method for each figure. A series has the same name and colour in them all."""

    def __init__(self, compared: list[SettingRuns], best: SettingRuns, rows: pd.DataFrame) -> None:
        self.compared = compared
        self.best = best
        self.series = series_by_name(compared)
        self.colours = comparison_charts.colours_of(list(self.series))
        self.rows = pd.concat(
            series.rows_in(rows).assign(series=name) for name, series in self.series.items()
        )

    def means(self) -> Picture:
        panels = _panels("recall", "fpr", "f1")
        means = self.rows.groupby(["series", "seed"], sort=False)[list(panels)].mean().reset_index()
        return Picture(
            "Figures 3 to 5",
            "Recall, false-positive rate and F1, as means over the sites. Each detector's "
            "threshold was chosen on validation. Error bars are one deviation over seeds.",
            svg_uri(comparison_charts.bars_by_series, means, panels, self.colours),
        )

    def through_time(self, f1: pd.DataFrame, scale: TimeScale) -> Picture:
        ends = [format_time(end, scale.clock, scale.unit).replace(" ", "\n") for end in f1.index]
        return Picture(
            "Figure 6",
            "F1 through the test period, over all sites and seeds, in slices of about equal "
            "numbers of rows. Training and validation rows are left out.",
            svg_uri(comparison_charts.f1_lines, f1.set_axis(ends), self.colours),
        )

    def alone_and_joined(self) -> Picture:
        alone = [self._name(runs, FEDERATED) for runs in self.compared if not runs.joins]
        names = [self._name(self.best, OWN), *alone, self._name(self.best, FEDERATED)]
        return Picture(
            "Figure 7",
            "Each site alone and after joining.",
            self._bars_by_site(names, _panels("pr_auc", "recall", "fpr", "f1")),
        )

    def convergence(self) -> Picture:
        rounds = {
            self._name(runs, FEDERATED): [run.facts["rounds"] for run in runs.federated]
            for runs in self.compared
        }
        return Picture(
            "Figure 8",
            "Convergence of the network: a line for each seed, weighted over the sites.",
            svg_uri(comparison_charts.convergence, rounds, self.colours),
        )

    def similarity_and_weights(self) -> list[Picture]:
        """From a run under the paper's own strategy if there is one, and else from the best."""
        adaptive = [runs for runs in (self.best, *self.compared) if runs.strategy == "fedgat"]
        shown = adaptive[0] if adaptive else self.best
        metrics = shown.federated[0].facts
        legible_at_half_width = len(self.best.sites) <= run_charts.MOST_SITES_WITH_FIGURES
        return [
            Picture(
                "Figure 9",
                "Similarity of the sites' graphs (Eq. 18 and 19).",
                svg_uri(run_charts.similarity_matrix, metrics),
                narrow=legible_at_half_width,
            ),
            Picture(
                "Figure 10",
                f"Weights under strategy={shown.strategy}. The paper draws them moving; by its "
                "Eq. 20 they stay the same while the same sites answer.",
                svg_uri(run_charts.site_weights, metrics),
                narrow=legible_at_half_width,
            ),
        ]

    def strategies(self) -> Picture:
        names = [self._name(runs, FEDERATED) for runs in self.compared]
        return Picture(
            "Figure 11",
            "Each site under each strategy. Negative transfer is a bar shorter than the "
            "site's under strategy=local.",
            self._bars_by_site(names, _panels("recall", "pr_auc")),
        )

    def _name(self, runs: SettingRuns, detector: str) -> str:
        """The name of this setting's series. A baseline that all share is under the first."""
        names = [name for name, series in self.series.items() if series.detector == detector]
        for name in names:
            if self.series[name].runs is runs:
                return name
        return names[0]

    def _bars_by_site(self, names: list[str], panels: dict[str, str]) -> str:
        rows = self.rows[self.rows.series.isin(names)]
        colours = {name: self.colours[name] for name in names}
        return svg_uri(comparison_charts.bars_by_site, rows, panels, colours)


def _panels(*columns: str) -> dict[str, str]:
    return {column: FIGURE_HEADINGS[column] for column in columns}
