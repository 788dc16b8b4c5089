"""Wall time and peak memory of every interface, on generated ledgers of growing size.

    python benchmarks/interfaces.py [--transfers 10000 100000 1000000] [--only flower score ...]

Each ledger has five banks, a tenth as many accounts as transfers, and three hubs that each deal
with a tenth of the accounts. Settings are the defaults, and every time includes starting up.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import measure

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent
# Python runs in processes of its own, whose memory would otherwise count this one's.
GENERATE = """
from pathlib import Path
from fedgat_app.data.generate import generate_sites
size, out = {size}, Path({sites!r})
shape = dict(accounts=size // 10, transfers=size, label={label!r}, seed={seed}, hubs=3)
generate_sites(out, banks={banks}, hub_size=size // 100, **shape)
for path in out.glob("*/site.toml"):  # so that deployed banks exchange as simulated ones do
    path.write_text(path.read_text().replace("[policy]", "[policy]\\nvectors = true"))
generate_sites(out.with_name("pooled"), banks=1, hub_size=size // 100, **shape)
"""
REPORT = """
import json, pathlib
from fedgat_app.report.results import write_results
run = pathlib.Path({run!r})
write_results(json.loads((run / "metrics.json").read_bytes()), run)
"""
SPEC = """
[nodes]
file = "accounts.csv"
id = "account"
{accounts}
[edges]
file = "transfers.csv"
source = "payer"
target = "payee"
time = "booked"
amount = "amount"
{transfers}
[partition]
by = "random"
sites = 5
"""


def commands(work: Path, sites: Path, settings: list[str], trained: Path) -> dict[str, list]:
    """A command that trains writes to the folder of its name."""
    fedgat, chosen = BIN / "fedgat", [f"--set={setting}" for setting in settings]
    pairs = [*(s.split("=", 1) for s in settings), ("sites", sites), ("out", work / "flwr-run")]
    run_config = shlex.quote(" ".join(f'{key}="{value}"' for key, value in pairs))
    flwr_run = f"source flower-env.sh; flwr run . --stream --run-config {run_config}; flower_stop"
    pooled = ["--data", work / "pooled" / "bank-01", "--out", work / "cut"]
    return {
        "help": [fedgat, "--help"],
        "partition": [fedgat, "partition", work / "spec.toml", *pooled],
        "check": [fedgat, "check", sites],
        "inline": [fedgat, "train", sites, "--out", work / "inline", "--engine=inline", *chosen],
        "flower": [fedgat, "train", sites, "--out", work / "flower", *chosen],
        "flwr-run": ["bash", "-c", f"{flwr_run}; test -d {shlex.quote(str(work / 'flwr-run'))}"],
        "deployed": [sys.executable, HERE / "deployed.py", "--sites", sites, "--once", *chosen],
        "score": [fedgat, "score", sites, "--run", trained, "--out", work / "alerts"],
        "report": [sys.executable, "-c", REPORT.format(run=str(trained))],
        "compare": [fedgat, "compare", sites, "--out", work / "compare", "--seeds=1", *chosen],
    }


def run_all(work: Path, sites: Path, title: str, options: argparse.Namespace) -> None:
    only = options.only or list(commands(work, sites, [], work))
    trained = work / next((name for name in ("flower", "flwr-run") if name in only), "inline")
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for name, command in commands(work, sites, options.set, trained).items():
        if name in only and not (name == "partition" and options.sites):
            run = measure(*command, cwd=HERE.parent, env=environment)
            cells = f"{title} | {name} | {run.seconds:.2f} | {run.gibibytes:.2f}"
            print(f"| {cells} | {rounds_of(work / name / 'metrics.json')} |", flush=True)


def rounds_of(metrics: Path) -> str:
    """The first round is left out of the median: it builds graphs, and has nothing to validate."""
    rounds = json.loads(metrics.read_bytes())["rounds"] if metrics.exists() else []
    if len(rounds) < 2:
        return ""
    return f"{len(rounds)} of {statistics.median(r['seconds'] for r in rounds[1:]):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transfers", type=int, nargs="+", default=[10**4, 10**5, 10**6])
    parser.add_argument("--label", choices=("accounts", "transfers"), default="accounts")
    parser.add_argument("--banks", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0, help="of the generated ledgers")
    parser.add_argument("--sites", type=Path, help="your own, instead of generated ones")
    parser.add_argument("--only", nargs="+", help="score and report need a command that trains")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print("| Input | Command | Seconds | Peak GiB | Rounds |\n| --- | --- | --- | --- | --- |")
    for size in [0] if options.sites else options.transfers:
        with TemporaryDirectory() as folder:
            work = Path(folder)
            if options.sites:
                run_all(work, options.sites.resolve(), options.sites.name, options)
                continue
            shape = vars(options) | {"size": size, "sites": str(work / "sites")}
            measure(sys.executable, "-c", GENERATE.format(**shape))
            labels = {"accounts": "", "transfers": "", options.label: 'label = "is_laundering"'}
            (work / "spec.toml").write_text(SPEC.format(**labels))
            run_all(work, work / "sites", f"{size:,}", options)


if __name__ == "__main__":
    main()
