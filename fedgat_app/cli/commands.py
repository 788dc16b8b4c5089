"""What each subcommand does, and prints."""

from dataclasses import astuple
from itertools import count
from pathlib import Path
from typing import Any

from fedgat_app import api
from fedgat_app.errors import FedGATError
from fedgat_app.report.console import RoundBar, print_summary, print_table, printable
from fedgat_app.storage.staged import staged


def demo(out: Path | None, settings: list[str], engine: str) -> None:
    from fedgat_app.data.generate import generate_sites

    names = (Path("runs", f"demo-{number}") for number in count(1))
    out = out or next(p for p in names if not list(p.parent.glob(f"{p.name}*")))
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
    print_table(
        "What exchange adds: test PR-AUC",
        ["Site", "No exchange", "With exchange", "Alerts"],
        [
            [
                name,
                alone["sites"][name]["test"]["pr_auc"],
                site["test"]["pr_auc"],
                scored[name]["alerts"],
            ]
            for name, site in metrics["sites"].items()
        ],
    )
    print(f"\nResults are in {out / 'run'}, and alerts with reasons in {out / 'alerts'}.")


def partition(spec: str, data: Path, out: Path, **overrides: Any) -> None:
    from fedgat_app.datasets.partition import partition

    sites = partition(spec, data, out, **overrides)
    headings = ["Site", "Nodes", "Transfers", "Cross-site", "Labelled", "Positive"]
    print_table(f"Sites in {out}", headings, [[n, *astuple(s)] for n, s in sites.items()])


def init(folder: Path) -> None:
    from fedgat_app.data.onboarding.draft import draft_site

    print(f"Drafted {draft_site(folder)}. Read it, then run: fedgat check {folder}")


def check(sites: Path) -> None:
    from fedgat_app.data.onboarding.check import check_site
    from fedgat_app.data.spec import find_sites

    for folder in find_sites(sites).values():
        print(*map(printable, check_site(folder)), "", sep="\n")


def train(sites: Path, out: Path, settings: list[str], engine: str) -> None:
    print_summary(_train(sites, out, parse_settings(settings), engine))
    print(f"Results are in {out}")


def compare(sites: Path, out: Path, settings: list[str], budget: str, **options: Any) -> None:
    from fedgat_app.comparison.run import compare
    from fedgat_app.report.comparison_page import print_comparison

    try:
        share = float(budget.removesuffix("%")) / (100 if budget.endswith("%") else 1)
    except ValueError:
        raise FedGATError(f"--budget takes a share such as 2% or 0.02, not '{budget}'.") from None
    grid = {key: values.split(",") for key, values in parse_settings(settings).items()}
    print_comparison(compare(sites, out, grid, budget=share, verbose=True, **options))
    print(f"The report is {out / 'report.html'}")


def score(sites: Path, run: Path, out: Path, since: str | None, top: int | None) -> None:
    print_scores(api.write_scores(sites, run, out, since=since, top=top, say=print))
    print(f"Alerts are in {out}")


def print_scores(results: dict[str, Any]) -> None:
    figures = ("rows", "positives", "pr_auc", "recall", "precision")
    print_table(
        "Figures are over the labelled rows that training and validation did not use.",
        ["Site", "Scored", "Alerts", "Labelled", "Cases", "PR-AUC", "Recall", "Precision"],
        [
            [name, site["rows"], site["alerts"], *(site["test"][key] for key in figures)]
            for name, site in results.items()
        ],
    )


def audit(path: Path) -> None:
    from fedgat_app.site.egress import EGRESS_FILE, summarise

    logs = [path] if path.is_file() else sorted(path.rglob(EGRESS_FILE))
    if not logs:
        raise FedGATError(f"There is no {EGRESS_FILE} in {path}.")
    for log in logs:
        rows, remarks = summarise(log)
        print_table(str(log), ["Protection", "To", "Kind", "Messages", "Bytes"], rows)
        print(*map(printable, remarks), "", sep="\n")


def _train(sites: Path, out: Path, settings: dict[str, str], engine: str) -> dict[str, Any]:
    with RoundBar() as bar:
        return api.train(sites, out, settings, engine=engine, say=bar.note, on_round=bar.update)


def parse_settings(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise FedGATError(f"--set takes KEY=VALUE, not '{pair}'.")
    return {key.strip(): value for key, value in (pair.split("=", 1) for pair in pairs)}
