"""One full-batch epoch of the paper's ST-GAT over Elliptic's five institutions, beside plain PyG.

    python benchmarks/epoch.py DATA [--device cuda] [--baseline SCRIPT]

Each contestant runs in its own process. It needs torch, PyG, pandas and pyarrow, and no Flower.
"""

import argparse
import itertools
import sys
from pathlib import Path

from timing import measure, median_seconds

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))


def our_epoch(data: Path, device: str, precision: str) -> float:
    """Time a site's training steps, on graphs made here rather than read from site folders."""
    import numpy as np
    import torch
    from elliptic_graphs import FEATURES, institutions

    from fedgat_app.config import Config
    from fedgat_app.features.events import graph_of, transfer_events
    from fedgat_app.memory import reuse_freed_memory
    from fedgat_app.models.batch import receptive_field
    from fedgat_app.models.build import build_network, flatten
    from fedgat_app.models.machine import pick_device, training_placement
    from fedgat_app.models.optimiser import Adam
    from fedgat_app.models.shape import Layout, Shape
    from fedgat_app.models.step import GradientStep

    reuse_freed_memory()
    settings = {"batch-size": 0, "neighbours": 0, "device": device, "precision": precision}
    config = Config.from_settings({"preset": "paper"} | settings)
    network = build_network(config, Shape(Layout(FEATURES))).to(pick_device(config))
    placement = training_placement(config, network, pick_device(config))
    weights = flatten(network)
    adam = Adam.resume(config, weights, None)

    sites = []
    for site in institutions(data):
        events = transfer_events(
            site.source, site.target, time=None, amount=None, node_time=site.step, by_depth=True
        )
        graph = graph_of(
            events,
            np.pad(site.x, ((0, 1), (0, 0))),
            np.empty((len(site.source) + 1, 0), np.float32),
            np.arange(len(site.x) + 1, dtype=np.uint64),
            end=site.step.max(),
            window=9,
            decay=config.time_decay,
        )
        no_columns = np.empty((len(site.rows), 0), np.float32)
        batch = receptive_field(
            graph, site.rows[None], no_columns, reach=network.reach, placement=placement
        )
        labels = torch.tensor(site.labels, device=placement.device)[:, None]
        sites.append(GradientStep(network, batch, labels, torch.full_like(labels, 1 / len(labels))))

    seeds = itertools.count()

    def epoch() -> None:
        for add_gradient in sites:
            weights.grad.zero_()
            add_gradient(next(seeds))
            adam.step(weights, weights.grad, 1)

    return median_seconds(epoch, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with Elliptic's files")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--baseline", help="a script that takes the device and prints seconds")
    parser.add_argument("--only", choices=("float32", "auto"), help="time ours alone")
    options = parser.parse_args()
    if options.only:
        print(our_epoch(options.data, options.device, options.only))
        return

    baseline = [options.baseline] if options.baseline else [HERE / "plain_pyg.py", options.data]
    ours = [__file__, options.data, "--device", options.device, "--only"]
    contestants = {
        "plain PyG": [*baseline, options.device],
        "ours, float32": [*ours, "float32"],
        "ours, auto": [*ours, "auto"],
    }
    print(f"{'':14} seconds  speed-up  peak GiB")
    plain = None
    for name, command in contestants.items():
        run = measure(sys.executable, "-B", *command)
        seconds = float(run.output.split()[-1])
        if plain is None:  # the first contestant
            plain = seconds
        print(f"{name:14} {seconds:7.4f} {plain / seconds:8.1f}× {run.gibibytes:9.2f}", flush=True)


if __name__ == "__main__":
    main()
