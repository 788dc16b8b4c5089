"""The commands that make and use runs on one machine: demo, train, compare, score and audit."""

from pathlib import Path
from typing import Any

from fedgat_app import api
from fedgat_app.cli.arguments import parse_settings
from fedgat_app.errors import FedGATError
from fedgat_app.report.console import RoundBar, print_summary, print_table, printable
from fedgat_app.storage.staged import staged


def demo(out: Path | None, settings: list[str], engine: str) -> None:
    from fedgat_app.data.generate import generate_sites

    out = out or _next_demo_folder()
    chosen = parse_settings(settings)
    with staged(out) as folder:
        print("Generating five banks' ledgers, with laundering rings that cross them.")
        generate_sites(folder / "sites")
        metrics = _train(folder / "sites", folder / "run", chosen, engine)
        print("\nTraining again with no exchange between the banks, to compare.")
        alone = _train(
            folder / "sites", folder / "no-exchange", chosen | {"exchange": "none"}, "inline"
        )
        scored = api.write_scores(folder / "sites", folder / "run", folder / "alerts")
    print()
    print_summary(metrics)
    print()
    _print_exchange_gain(alone, metrics, scored)
    print(f"\nResults are in {out / 'run'}, and alerts with reasons in {out / 'alerts'}.")


def train(sites: Path, out: Path, settings: list[str], engine: str) -> None:
    metrics = _train(sites, out, parse_settings(settings), engine)
    print_summary(metrics)
    print(f"Results are in {out}")


def compare(sites: Path, out: Path, settings: list[str], budget: str, **options: Any) -> None:
    from fedgat_app.comparison.run import compare
    from fedgat_app.report.comparison_page import print_comparison

    share = _parse_share(budget)
    grid = {key: values.split(",") for key, values in parse_settings(settings).items()}
    print_comparison(compare(sites, out, grid, budget=share, verbose=True, **options))
    print(f"The report is {out / 'report.html'}")


def score(sites: Path, run: Path, out: Path, since: str | None, top: int | None) -> None:
    results = api.write_scores(sites, run, out, since=since, top=top, say=print)
    _print_scores(results)
    print(f"Alerts are in {out}")


def audit(path: Path) -> None:
    from fedgat_app.site.egress import EGRESS_FILE, summarise

    logs = [path] if path.is_file() else sorted(path.rglob(EGRESS_FILE))
    if not logs:
        raise FedGATError(f"There is no {EGRESS_FILE} in {path}.")
    for log in logs:
        rows, remarks = summarise(log)
        print_table(str(log), ["Protection", "To", "Kind", "Messages", "Bytes"], rows)
        for remark in remarks:
            print(printable(remark))
        print()


def _train(sites: Path, out: Path, settings: dict[str, str], engine: str) -> dict[str, Any]:
    with RoundBar() as bar:
        return api.train(sites, out, settings, engine=engine, say=bar.note, on_round=bar.update)


def _next_demo_folder() -> Path:
    """The first runs/demo-N that is not in use, as a finished folder or a partial one."""
    number = 1
    while any(Path("runs").glob(f"demo-{number}*")):
        number += 1
    return Path("runs", f"demo-{number}")


def _parse_share(budget: str) -> float:
    try:
        if budget.endswith("%"):
            return float(budget.removesuffix("%")) / 100
        return float(budget)
    except ValueError:
        raise FedGATError(f"--budget takes a share such as 2% or 0.02, not '{budget}'.") from None


def _print_exchange_gain(
    without: dict[str, Any], with_exchange: dict[str, Any], scored: dict[str, Any]
) -> None:
    rows = []
    for name, site in with_exchange["sites"].items():
        alone = without["sites"][name]
        rows.append([name, alone["test"]["pr_auc"], site["test"]["pr_auc"], scored[name]["alerts"]])
    headings = ["Site", "No exchange", "With exchange", "Alerts"]
    print_table("What exchange adds: test PR-AUC", headings, rows)


def _print_scores(results: dict[str, Any]) -> None:
    figures = ("rows", "positives", "pr_auc", "recall", "precision")
    print_table(
        "Figures are over the labelled rows that training and validation did not use.",
        ["Site", "Scored", "Alerts", "Labelled", "Cases", "PR-AUC", "Recall", "Precision"],
        [
            [name, site["rows"], site["alerts"], *(site["test"][key] for key in figures)]
            for name, site in results.items()
        ],
    )
