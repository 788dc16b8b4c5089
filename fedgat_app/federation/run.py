"""A whole run at the coordinator, from the sites' descriptions to metrics.json."""

import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from fedgat_app import __version__
from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.errors import FedGATError
from fedgat_app.federation.framing import describe_split, frames_for
from fedgat_app.federation.preparation import agree_and_sketch, fit_encoding
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.similarity import similarity_matrix
from fedgat_app.federation.strategy import STRATEGIES, as_record, as_weights
from fedgat_app.models.build import build_network, flatten, weights_of
from fedgat_app.protocol import stored
from fedgat_app.protocol.messages import Describe, Description, Encode
from fedgat_app.report.progress import round_line


def run_federation(
    roster: Roster, config: Config, out: Path, say: Callable[[str], None]
) -> dict[str, Any]:
    """Train, write the coordinator's results into `out`, and return the metrics."""
    started, config = time.perf_counter(), config.without_paths()
    say(f"Reading {len(roster.sites)} site{'s' * (len(roster.sites) != 1)}.")
    sites: dict[str, Description] = roster.ask(Describe(config)).clear
    frames = frames_for(roster, config, sites)
    first = roster.sites[0]
    partners = frames[first].partners
    silent = [name for name in sites if name not in partners]
    if config.exchange not in ("auto", "none") and silent and len(sites) > 1:
        say(f"No exchange at {', '.join(silent)}: it needs two sites whose [policy] allows it.")
    boundaries = agree_and_sketch(roster, frames, [TRAIN, VALIDATION, TEST], say)

    encoding, examples = fit_encoding(roster, config.bins)
    if not any(examples.values()):
        raise FedGATError("No site has a labelled row in its training period. See `fedgat check`.")
    roster.ask(Encode(encoding))
    shape = encoding.shape(config, sites[first].labelled, len(frames[first].labels))
    network = build_network(config, shape)
    preparation = {"seconds": time.perf_counter() - started, **roster.take_traffic()}

    strategy = STRATEGIES[config.strategy](
        config, roster, sites, examples, lambda entry: say(round_line(entry, config.rounds))
    )
    result = strategy.start(roster.grid, as_record(weights_of(network)), config.rounds)

    if config.strategy != "local":  # each site then has its own model, and there is no other
        flatten(network).copy_(torch.tensor(as_weights(result.arrays)))
        stored.save_weights(out, network)
        stored.write_json(
            out / stored.MODEL_FILE, {"config": config.settings(), "encoding": asdict(encoding)}
        )
    splits = {name: describe_split(frames[name].periods, site) for name, site in sites.items()}
    topologies = [site.topology for site in sites.values()]
    metrics = {
        "version": __version__,
        "config": config.settings(),
        "split": {"kind": ", ".join(sorted({split["kind"] for split in splits.values()}))},
        "similarity": similarity_matrix(
            topologies, literal=config.similarity == "literal"
        ).tolist(),
        "weights": strategy.shares(),
        "preparation": preparation,
        "rounds": strategy.rounds,
        "best_round": strategy.best_round,
        "stopped": strategy.stopped,
        "seconds": time.perf_counter() - started,
        "sites": {
            name: {
                "device": site.device,
                "fingerprint": site.fingerprint,
                "graph": asdict(site.topology),
                "split": splits[name],
                "boundary": boundaries[name],
                **strategy.reports[name],
            }
            for name, site in sites.items()
        },
    }
    stored.write_json(out / stored.METRICS_FILE, metrics)
    return metrics
