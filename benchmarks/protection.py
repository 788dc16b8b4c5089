"""What masking and sealing add to a round. The target is under 5% on Elliptic.

    python benchmarks/protection.py SITES [--rounds N] [--set KEY=VALUE]...

Rounds alternate between masked and unmasked within one run, so that both meet the same load.
A difference of a few per cent is still within their noise, so the processor time inside the
protection code is measured too. Sealing cannot be turned off, and shows only there.
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedgat_app import api
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.strategy import FedGAT
from fedgat_app.protocol import masking
from fedgat_app.protocol.sealing import Session
from fedgat_app.site import egress

spent: Counter[str] = Counter()
rounds: dict[bool, list[Counter[str]]] = {True: [], False: []}


def timed(owner: Any, name: str, part: str, clock: Callable[[], float] = time.thread_time) -> None:
    function = getattr(owner, name)

    def wrapper(*args: Any) -> Any:
        started = clock()
        result = function(*args)
        spent[part] += clock() - started
        return result

    setattr(owner, name, wrapper)


class Alternating(FedGAT):
    def configure_train(self, server_round: int, *args: Any) -> Any:
        self.roster.form_group(self.roster.sites, masked=server_round % 2 == 0)
        spent.clear()
        self.started = time.perf_counter(), time.process_time()
        return super().configure_train(server_round, *args)

    def update(self, server_round: int, averaged: Any) -> Any:
        wall, processor = self.started
        spent.update(wall=time.perf_counter() - wall, processor=time.process_time() - processor)
        if server_round > 2:  # the first two prepare graphs and batches
            rounds[server_round % 2 == 0].append(spent.copy())
        if server_round == self.config.rounds:
            report(len(averaged))
            raise SystemExit  # the sites' heads are no part of a round
        return averaged


def report(weights: int) -> None:
    def median(masked: bool, part: str) -> float:
        return statistics.median(one[part] for one in rounds[masked])

    print(f"{weights:,} weights; medians of {len(rounds[True])} rounds of each kind")
    for clock in ("wall", "processor"):
        off, on = median(False, clock), median(True, clock)
        print(f"{clock} time: {off:.3f} s unmasked, {on:.3f} s masked ({on / off - 1:+.1%})")
    parts = {part: median(True, part) for part in ("masks", "reveal trip", "sealing")}
    parts["masking and sealing"] = sum(parts.values())
    parts["egress log, with or without them"] = median(True, "egress")
    for part, seconds in parts.items():
        share = seconds / median(True, "processor")
        print(f"{part}: {1000 * seconds:.1f} ms, {share:.2%} of a round's processor time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sites", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="of each kind")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    # The seeds' own sealing is counted twice, which errs against us.
    timed(masking, "mask", "masks")
    timed(masking, "unmask", "masks")
    timed(Roster, "_reveal", "reveal trip", time.process_time)
    timed(Session, "seal", "sealing")
    timed(Session, "open", "sealing")
    timed(egress, "record", "egress")
    settings = dict(pair.split("=", 1) for pair in options.set)
    settings |= {
        "strategy": "__main__:Alternating",
        "rounds": 2 + 2 * options.rounds,
        "patience": 0,
    }
    with TemporaryDirectory() as folder:
        api.train(options.sites, Path(folder) / "run", settings)


if __name__ == "__main__":
    main()
