"""Everything that is drawn from a run's metrics."""

from pathlib import Path
from typing import Any

from fedgat_app.report.run_charts import write_run_charts
from fedgat_app.report.run_page import write_run_page


def write_results(metrics: dict[str, Any], run: Path) -> None:
    """Write report.html and the three charts into `run`, from the contents of its metrics.json."""
    write_run_charts(metrics, run)
    write_run_page(metrics, run)
