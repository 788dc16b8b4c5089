"""What a deployment adds to a round and to a layer-wise step: python benchmarks/deployed.py

Five banks and their coordinator run on this machine as real services, behind nginx and TLS.
All their traffic passes one more relay, which can delay it.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

from fedgat_app import api
from fedgat_app.data.generate import generate_sites
from fedgat_app.engines.flower.environment import free_port
from fedgat_app.storage.janitor import Janitor

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import cluster as harness
from cluster import Cluster
from relay import Relay
from small_sites import with_policy

harness.PATIENCE = 3600
STEPS = 5  # in a round of `sync`, which also evaluates once
COMMON = {"rounds": 7, "patience": 0, "threads": 1, "trees": False, "sketch-size": 256}
CASES = {
    "round, default settings": ({}, 1),
    "step, sync + full": ({"strategy": "sync", "exchange": "full", "local-epochs": STEPS}, STEPS),
}


def seconds(metrics: dict, parts: int) -> float:
    """The median, less the first round, which builds the graphs."""
    return statistics.median(entry["seconds"] for entry in metrics["rounds"][1:]) / parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=Path, help="default: a generated ledger of five banks")
    parser.add_argument("--delay", type=float, default=20, help="milliseconds, in each direction")
    parser.add_argument("--once", action="store_true", help="only train and score, once")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, for --once")
    options = parser.parse_args()
    with Janitor() as janitor, Relay(free_port()) as relay:
        folder = janitor.folder()
        if (sites := options.sites and options.sites.resolve()) is None:
            generate_sites(sites := folder / "sites")
            with_policy(sites, vectors=True)
        if options.once:
            settings = dict(pair.split("=", 1) for pair in options.set)
            Cluster(janitor, sites).command("train", "--out=run", settings=settings)
            return
        cluster = Cluster(janitor, sites, port=relay.port, listen=relay.target)
        print(f"| Seconds | Inline | Deployed | Deployed, {options.delay:g} ms each way |")
        print("| --- | --- | --- | --- |")
        for number, (case, (settings, parts)) in enumerate(CASES.items()):
            cells = []
            for delay in (0, options.delay):
                relay.delay, name = delay / 1000, f"run-{number}-{len(cells)}"
                cluster.command("train", f"--out={name}", settings=COMMON | settings)
                metrics = cluster.home("coordinator") / "runs" / name / "metrics.json"
                cells.append(seconds(json.loads(metrics.read_bytes()), parts))
            # Last, when the banks' processes have finished starting up.
            inline = seconds(api.train(sites, folder / str(number), COMMON | settings), parts)
            shown = [f"{s:.3f} ({s - inline:+.3f}, {s / inline:.2f}×)" for s in cells]
            print(f"| {case} | {inline:.3f} | {' | '.join(shown)} |", flush=True)


if __name__ == "__main__":
    main()
