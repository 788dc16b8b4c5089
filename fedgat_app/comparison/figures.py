"""The counterparts of the FedGAT paper's Figures 3 to 11, from a comparison's own runs."""

from pathlib import Path

import pandas as pd

from fedgat_app.comparison import summary
from fedgat_app.comparison.cell import FEDERATED, OWN
from fedgat_app.comparison.summary import SettingRuns
from fedgat_app.data.times import format_time
from fedgat_app.report import charts
from fedgat_app.report.charts import Picture
from fedgat_app.report.console import FIGURES
from fedgat_app.report.plots import MOST_SITES_WITH_FIGURES, write_plots

PAPER_FIGURES = {key: FIGURES[key] for key in ("recall", "fpr", "f1")}


def draw_figures(
    trials: list[SettingRuns],
    best: SettingRuns,
    rows: pd.DataFrame,
    clock: tuple[str | None, float],
    scratch: Path,
) -> list[Picture]:
    """Those that the grid supports."""
    series = summary.series(trials)
    colours = charts.colours_of(list(series))
    named = pd.concat({name: summary.rows_of(rows, *place) for name, place in series.items()})
    named = named.rename_axis(["series", None]).reset_index("series")

    def name_of(trial: SettingRuns, detector: str) -> str:
        """A baseline that all settings share is listed under the first."""
        names = [name for name, (_, of) in series.items() if of == detector]
        return next((name for name in names if series[name][0] is trial), names[0])

    def by_site(names: list[str], panels: dict[str, str]) -> str:
        chosen = named[named.series.isin(names)]
        return charts.grouped_bars(chosen, "site", panels, {n: colours[n] for n in names})

    means = named.groupby(["series", "seed"], sort=False)[list(PAPER_FIGURES)].mean().reset_index()
    pictures = [
        Picture(
            "Figures 3 to 5",
            "Recall, false-positive rate and F1, as means over the sites. Each detector's "
            "threshold was chosen on validation. Error bars are one deviation over seeds.",
            charts.bars(means, PAPER_FIGURES, colours),
        )
    ]
    if len(over_time := summary.f1_over_time(trials)) > 1:
        over_time.index = [format_time(end, *clock).replace(" ", "\n") for end in over_time.index]
        pictures.append(
            Picture(
                "Figure 6",
                "F1 through the test period, over all sites and seeds, in slices of about equal "
                "numbers of rows. Training and validation rows are left out.",
                charts.lines_over_time(over_time, colours),
            )
        )
    if len(best.sites) > 1:
        alone = [name_of(t, FEDERATED) for t in trials if not t.joins]
        names = [name_of(best, OWN), *alone, name_of(best, FEDERATED)]
        pictures.append(
            Picture(
                "Figure 7",
                "Each site alone and after joining.",
                by_site(names, {"pr_auc": FIGURES["pr_auc"]} | PAPER_FIGURES),
            )
        )
    if any(run.facts["rounds"] for trial in trials for run in trial.runs):
        rounds = {name_of(t, FEDERATED): [run.facts["rounds"] for run in t.runs] for t in trials}
        pictures.append(
            Picture(
                "Figure 8",
                "Convergence of the network: a line for each seed, weighted over the sites.",
                charts.convergence(rounds, colours),
            )
        )
    if len(best.sites) > 1:
        adaptive = next((t for t in (best, *trials) if t.setting.config.strategy == "fedgat"), best)
        write_plots(adaptive.runs[0].facts, scratch)
        few = len(best.sites) <= MOST_SITES_WITH_FIGURES  # more are illegible at half width
        pictures += [
            Picture(
                "Figure 9",
                "Similarity of the sites' graphs (Eq. 18 and 19).",
                charts.embedded_png(scratch / "similarity.png"),
                narrow=few,
            ),
            Picture(
                "Figure 10",
                f"Weights under strategy={adaptive.setting.config.strategy}. The paper "
                "draws them moving; by its Eq. 20 they stay the same while the same sites answer.",
                charts.embedded_png(scratch / "weights.png"),
                narrow=few,
            ),
        ]
    if len(best.sites) > 1 and len({trial.setting.config.strategy for trial in trials}) > 1:
        pictures.append(
            Picture(
                "Figure 11",
                "Each site under each strategy. Negative transfer is a bar shorter than the "
                "site's under strategy=local.",
                by_site(
                    [name_of(trial, FEDERATED) for trial in trials],
                    {key: FIGURES[key] for key in ("recall", "pr_auc")},
                ),
            )
        )
    return pictures
