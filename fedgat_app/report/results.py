"""Everything that is drawn from a run's metrics."""

from pathlib import Path
from typing import Any

from fedgat_app.report.plots import write_plots
from fedgat_app.report.run_page import write_run_page


def write_results(metrics: dict[str, Any], run: Path) -> None:
    write_plots(metrics, run)
    write_run_page(metrics, run)
