"""Cross-site pattern detection on the directed-multigraph benchmark.

    python benchmarks/patterns.py DATA grid       the layer-wise paper's grid, network alone
    python benchmarks/patterns.py DATA default    default settings, with and without hubs

Prints a Markdown table of test PR-AUC in percent, the mean over sites.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from fedgat_app.config import Config
from fedgat_app.data.ledger import TRAIN
from fedgat_app.data.spec import find_sites
from fedgat_app.datasets.partition import partition
from fedgat_app.engines.inline import inline_federation
from fedgat_app.federation.training import run_federation
from fedgat_app.models.build import flatten, weights_of
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.pna import PNA
from fedgat_app.progress import Listener
from fedgat_app.site.learner import Learner

EASY = ["deg_in", "deg_out", "fan_in", "fan_out"]
HARD = [*(f"cycle{length}" for length in range(2, 7)), "scatter_gather", "biclique"]
NETWORK_ALONE = {
    "model": f"{__name__}:Watched",
    "layers": 4,
    "hidden-size": 32,
    "embedding-size": 32,
    "skip-size": 32,
    "fusion-size": 64,
    "bins": 16,
    "sketch-size": 0,
    "trees": False,
    "batch-size": 0,
    "neighbours": 0,
    "dropout": 0,
    "learning-rate": 0.005,
    "learning-rate-decay": 0.95,
    "weight-decay": 1e-5,
    "local-epochs": 10,
    "rounds": 15,
    "server-momentum": 0,
    "patience": 0,
    "threads": 1,
}


class Watched(PNA):
    """Remembers its last training step: the weights, and the scored nodes' last embeddings."""

    def layer(self, stage, earlier, batch, drop):
        state = super().layer(stage, earlier, batch, drop)
        if torch.is_grad_enabled() and stage == self.stages[-1]:
            rows = batch.ends[0]
            self.last_step = weights_of(self), batch.nodes[rows.cpu()], state[rows].detach()
        return state


def train(sites: Path, settings: dict):
    started, cpu = time.perf_counter(), time.process_time()
    with (
        TemporaryDirectory() as run,
        inline_federation(find_sites(sites), Path(run), threads=1) as (roster, host),
    ):
        metrics = run_federation(
            roster, Config.from_settings(settings), Path(run), Listener(lambda _: None)
        )
    metrics |= {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
    return metrics, [site.context for site in host.sites.values()]


def gap(sites, pooled) -> float:
    """How far the last step's embeddings are from what each site's weights give on the whole."""
    learner, errors, sizes = Learner.of(pooled), 0.0, 0.0
    node_of = pd.Index(pooled.ledger.nodes.ids.to_pylist()).get_indexer
    network = learner.network
    for site in sites:
        weights, nodes, embeddings = Learner.of(site).network.last_step
        rows = node_of(site.ledger.nodes.ids.take(nodes).to_pylist())
        flatten(network).copy_(torch.from_numpy(weights))
        network.last_stage(
            learner.scorer.batch_of(pooled.inputs.graph(TRAIN), rows), Dropout(), None
        )
        errors += (embeddings - network.last_step[2]).square().sum().item()
        sizes += network.last_step[2].square().sum().item()
    return (errors / sizes) ** 0.5


def show(name: str, metrics: dict, distance: float | None = None) -> None:
    sites = metrics["sites"].values()
    by_label = {
        label: 100 * np.mean([site["test"]["labels"][label]["pr_auc"] for site in sites])
        for label in EASY + HARD
    }
    figures = [np.mean([by_label[label] for label in some]) for some in (EASY + HARD, HARD)]
    sent = sum(part["bytes"] for part in [metrics["preparation"], *metrics["rounds"]])
    cells = [
        name,
        *(f"{figure:.2f}" for figure in figures),
        *(f"{figure:.1f}" for figure in by_label.values()),
        "" if distance is None else f"{distance:.3f}",
        f"{metrics['seconds']:.0f}",
        f"{metrics['cpu']:.0f}",
        f"{sent / 2**20:,.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def cut(data: Path, work: Path, by: str, sites: int) -> Path:
    folder = work / f"{data.name}-{by}-{sites}"
    if not folder.exists():
        partition("patterns", data, folder, by=by, sites=sites)
    return folder


def grid(data: Path, work: Path) -> None:
    def cell(by: str, sites: int, strategy: str, exchange: str) -> float:
        settings = NETWORK_ALONE | {"strategy": strategy, "exchange": exchange}
        metrics, contexts = train(cut(data, work, by, sites), settings)
        show(
            f"{by}, {sites} sites, {strategy}, {exchange}",
            metrics,
            gap(contexts, pooled[exchange != "none"]),
        )
        return np.mean([site["validation"]["pr_auc"] for site in metrics["sites"].values()])

    whole = cut(data, work, "random", 1)
    show("pooled", train(whole, NETWORK_ALONE | {"strategy": "sync", "exchange": "full"})[0])
    # Untimed transfers are ordered differently when embeddings are exchanged, so two references.
    pooled = [
        train(whole, NETWORK_ALONE | {"rounds": 0, "exchange": e})[1][0] for e in ("none", "full")
    ]
    cells = [(s, e) for s in ("sync", "fedavg", "local") for e in ("full", "stale", "none")]
    validation = dict.fromkeys([*cells, ("fedprox", "none")], 0.0)
    for by in ("louvain", "metis"):
        for pair in validation:
            validation[pair] += cell(by, 10, *pair)
    for sites in (3, 20):
        cell("louvain", sites, *max(validation, key=validation.get))


def with_hubs(data: Path, folder: Path, hubs: int = 3, counterparties: int = 2000) -> Path:
    """Each of the three graphs gets unlabelled accounts that pay, and are paid by, very many."""
    nodes, edges = (
        pd.read_csv(next(data.glob(f"{n}.csv*")), dtype=str) for n in ("nodes", "edges")
    )
    rng, more_nodes, more_edges = np.random.default_rng(0), [], []
    for split, graph in nodes.groupby("split"):
        for hub in (f"hub-{split}-{number}" for number in range(hubs)):
            more_nodes.append({"node": hub, "split": split})
            for other in rng.choice(graph.node, counterparties, replace=False):
                more_edges.append(
                    dict(zip(("source", "target"), rng.permutation([hub, other]), strict=True))
                )
    folder.mkdir()
    pd.concat([nodes, pd.DataFrame(more_nodes)]).to_csv(folder / "nodes.csv", index=False)
    pd.concat([edges, pd.DataFrame(more_edges)]).to_csv(folder / "edges.csv", index=False)
    return folder


def default(data: Path, work: Path) -> None:
    for source, suffix in ((data, ""), (with_hubs(data, work / "hubs"), ", hubs")):
        for by in ("louvain", "metis", "random"):
            show(by + suffix, train(cut(source, work, by, 10), {})[0])
    for by in ("louvain", "random"):
        show(f"{by}, no exchange", train(cut(data, work, by, 10), {"exchange": "none"})[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with nodes.csv and edges.csv")
    parser.add_argument("experiment", choices=("grid", "default"))
    options = parser.parse_args()
    headings = ["Run", "All 11", "Hard 7", *EASY, *HARD, "Gap", "Seconds", "CPU seconds", "MiB"]
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    with TemporaryDirectory() as work:
        {"grid": grid, "default": default}[options.experiment](options.data, Path(work))


if __name__ == "__main__":
    main()
