"""Read a million generated transfers and build their graph; then score them with 1,000 alerts.

    python benchmarks/scoring.py [--transfers N] [--keep DIR]

Both steps are timed in a new process, imports included, on one site with default settings.
The model is trained first, for one round and untimed. With --keep, a second run reuses it.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import measure

ALERTS = 1000
TARGETS = {"read and build": 10, "score": 30}  # seconds, for a million transfers on two cores
FEDGAT = (sys.executable, "-m", "fedgat_app.cli")


def build_graph(sites: Path, run: Path) -> None:
    """Read, sketch walks, and derive and encode the graph's columns, as scoring does."""
    from fedgat_app.data.ledger import TEST
    from fedgat_app.data.spec import find_sites
    from fedgat_app.engines.inline import inline_federation
    from fedgat_app.federation.scoring import prepare_scoring

    folders = find_sites(sites)
    (name,) = folders
    with TemporaryDirectory() as out, inline_federation(folders, run, out=Path(out)) as federation:
        roster, host = federation
        prepare_scoring(roster, None, print)
        host.sites[name].context.inputs.graph(TEST)


def prepare(folder: Path, label: str, transfers: int) -> tuple[Path, Path]:
    from fedgat_app.data.generate import generate_sites

    sites, run = folder / f"{label}-{transfers}", folder / f"{label}-{transfers}-run"
    if not sites.exists():
        generate_sites(sites, banks=1, accounts=transfers // 5, transfers=transfers, label=label)
    if not run.exists():
        measure(*FEDGAT, "train", sites, "--out", run, "--engine", "inline", "--set", "rounds=1")
    return sites, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--transfers", type=int, default=10**6)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("--build", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.build:
        build_graph(*options.build)
        return

    print(f"{options.transfers:,} transfers; {os.cpu_count()} cores")
    with TemporaryDirectory() as scratch:
        for label in ("accounts", "transfers"):
            sites, run = prepare(options.keep or Path(scratch), label, options.transfers)
            score = ("score", sites, "--run", run, "--out", Path(scratch, label), "--top", ALERTS)
            for step, command in {
                "read and build": (sys.executable, __file__, "--build", sites, run),
                "score": (*FEDGAT, *score),
            }.items():
                taken = measure(*command)
                print(
                    f"labels on {label:<10} {step:<15}{taken.seconds:5.1f} s "
                    f"(target {TARGETS[step]}) {taken.gibibytes:4.1f} GiB, "
                    f"load {os.getloadavg()[0]:.1f}"
                )


if __name__ == "__main__":
    main()
