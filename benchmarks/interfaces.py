"""Wall time and peak memory of each command, on generated ledgers of growing size.

    python benchmarks/interfaces.py [--transfers 10000 100000 1000000] [--only check score ...]

Each ledger has a tenth as many accounts as transfers, and three hubs that deal with a tenth of
them. Memory is that of the largest process, so it understates a run on Ray.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import measure

from fedgat_app.data.generate import generate_sites

FEDGAT = Path(sys.executable).with_name("fedgat")
SPEC = """
[nodes]
file = "accounts.csv"
id = "account"
label = "is_laundering"
[edges]
file = "transfers.csv"
source = "payer"
target = "payee"
[partition]
by = "random"
sites = 5
"""


def commands(work: Path, settings: list[str]) -> dict[str, list[object]]:
    sites, chosen = work / "sites", [f"--set={setting}" for setting in settings]
    return {
        "help": ["--help"],
        "partition": [
            "partition",
            work / "spec.toml",
            "--data",
            min(sites.iterdir()),
            "--out",
            work / "cut",
        ],
        "check": ["check", sites],
        "inline": ["train", sites, "--out", work / "inline", "--engine=inline", *chosen],
        "flower": ["train", sites, "--out", work / "flower", *chosen],
        "score": ["score", sites, "--run", work / "inline", "--out", work / "alerts", "--top=200"],
        "compare": ["compare", sites, "--out", work / "compare", "--seeds=1", *chosen],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transfers", type=int, nargs="+", default=[10**4, 10**5, 10**6])
    parser.add_argument("--banks", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="score needs inline")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print("| Transfers | Command | Seconds | Peak GiB | Rounds |\n| --- | --- | --- | --- | --- |")
    for size in options.transfers:
        with TemporaryDirectory() as folder:
            work = Path(folder)
            shape = {"accounts": size // 10, "transfers": size, "hubs": 3, "hub_size": size // 100}
            generate_sites(work / "sites", banks=options.banks, **shape)
            (work / "spec.toml").write_text(SPEC)
            for name, arguments in commands(work, options.set).items():
                if name in (options.only or [name]):
                    run, metrics = measure(FEDGAT, *arguments), work / name / "metrics.json"
                    rounds = (
                        len(json.loads(metrics.read_text())["rounds"]) if metrics.exists() else ""
                    )
                    cells = (
                        f"{size:,} | {name} | {run.seconds:.2f} | {run.gibibytes:.2f} | {rounds}"
                    )
                    print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
