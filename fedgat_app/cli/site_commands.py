"""The commands that make and check site folders: partition, init and check."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

from fedgat_app.report.console import print_table, printable


def partition(spec: str, data: Path, out: Path, **overrides: Any) -> None:
    from fedgat_app.datasets.partition import partition

    sites = partition(spec, data, out, **overrides)
    headings = ["Site", "Nodes", "Transfers", "Cross-site", "Labelled", "Positive"]
    rows = [[name, *astuple(summary)] for name, summary in sites.items()]
    print_table(f"Sites in {out}", headings, rows)


def init(folder: Path) -> None:
    from fedgat_app.data.onboarding.draft import draft_site

    print(f"Drafted {draft_site(folder)}. Read it, then run: fedgat check {folder}")


def check(sites: Path) -> None:
    from fedgat_app.data.onboarding.check import check_site
    from fedgat_app.data.spec import find_sites

    for folder in find_sites(sites).values():
        for line in check_site(folder):
            print(printable(line))
        print()
