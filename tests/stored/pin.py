"""Write what users store, from generated data, into one archive for tests/test_stored.py.

Run it once for each released format, on that release's commit:

    PYTHONPATH=tests python tests/stored/pin.py tests/stored/format-N.tar.xz

The homes' keys are made for this archive and guard nothing. Their certificates last ten years, so
lengthen `certificates.LIFETIME` while it runs.
"""

import json
import shutil
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

from books import SMALL
from cluster import wait_until
from relay import Relay
from rig import Rig, enrol
from small_sites import PAYMENT_KEYS, altered, payments, with_policy, write_site

from fedgat_app import api
from fedgat_app.comparison.run import compare
from fedgat_app.data.generate import generate_sites
from fedgat_app.engines.flower.environment import free_port
from fedgat_app.errors import FedGATError
from fedgat_app.storage.janitor import Janitor

DEFAULT = SMALL | {"trees": True, "rounds": 4, "patience": 0}
PAPER = {"preset": "paper", "rounds": 2, "threads": 1, "heads": 2, "hidden-size": 8, "gru-size": 8}
# Each run: the sites that it trains on, its settings, and the sites that it then scores.
RUNS = {
    "accounts": ("accounts", DEFAULT, "accounts"),
    "transfers": ("transfers-to-may", DEFAULT, "transfers"),
    "embeddings": ("transfers", DEFAULT | {"exchange": "stale"}, "transfers"),
    "payments": ("payments", DEFAULT, "payments"),
    "paper": ("accounts", PAPER, "accounts"),
}
SINCE = "2025-03-20"


def write_sites(folder):
    for label in ("accounts", "transfers"):
        generate_sites(folder / label, banks=3, accounts=600, transfers=1800, label=label)
    altered(
        folder / "transfers",
        folder / "transfers-to-may",
        "*/transfers.csv",
        lambda cells, site: cells[cells["booked"] < "2025-06-01"],
    )
    for seed, name in enumerate(("bank-01", "bank-02")):
        rows = payments(seed)
        rows.loc[(rows["fraud"] == 1) & (rows["noise"] > 0), "shop"] = "Zürich"
        write_site(folder / "payments" / name, nodes=(rows, PAYMENT_KEYS))


def write_runs(folder):
    for name, (trained_on, settings, scored) in RUNS.items():
        run, sites = folder / "runs" / name, folder / "sites" / scored
        api.train(folder / "sites" / trained_on, run, settings)
        api.write_scores(sites, run, folder / "scores" / name)
        api.write_scores(sites, run, folder / "scores-since" / name, since=SINCE, top=5)

    def interrupt(line):
        if line.startswith("Round 2/"):
            raise KeyboardInterrupt

    for name in ("transfers", "payments"):
        trained_on, settings, _ = RUNS[name]
        with suppress(KeyboardInterrupt):
            sites = folder / "sites" / trained_on
            api.train(sites, folder / "interrupted" / name, settings, say=interrupt)
    grid = {key: [value] for key, value in DEFAULT.items()}
    compare(folder / "sites/payments", folder / "comparison", grid, seeds=1, budget=0.1, jobs=1)


def write_homes(folder, sites, janitor):
    """A run with exchange, one without, and one that lost a bank."""
    with_policy(shutil.copytree(sites, folder / "sites"), vectors=True)
    with Relay(free_port()) as relay:
        enrol(folder, relay)
        rig = Rig(janitor, relay, folder)
        rig.run("first", DEFAULT)
        rig.run("alone", DEFAULT | {"exchange": "none"})
        with suppress(FedGATError):
            rig.run("cut", DEFAULT, lambda line: line.startswith("Round 2/") and rig.cut("bank-03"))
        wait_until(lambda: not list(folder.glob("bank-0[12]/scratch")), 20)
    for path in folder.glob("*/bank.toml"):
        path.write_text(path.read_text().replace(str(folder), "FOLDER"))
    for path in [*folder.rglob("error.log"), *folder.glob("coordinator/logs/*")]:
        path.unlink()


def main():
    with Janitor() as janitor:
        folder = janitor.folder()
        write_sites(folder / "sites")
        write_runs(folder)
        write_homes(folder / "deployed", folder / "sites/accounts", janitor)
        (folder / "contents.json").write_text(json.dumps({"runs": RUNS, "since": SINCE}))
        with tarfile.open(Path(sys.argv[1]), "x:xz") as archive:
            archive.add(folder, ".")


if __name__ == "__main__":
    main()
