"""A whole run at the coordinator, from the sites' descriptions to metrics.json."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from fedgat_app import __version__
from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.data.overlap import EarlierSplit
from fedgat_app.detector import model_files
from fedgat_app.errors import FedGATError
from fedgat_app.federation.earlier import EarlierRun
from fedgat_app.federation.periods import periods_for
from fedgat_app.federation.planning import check_alike, exchange_remarks, frames_for
from fedgat_app.federation.preparation import agree_and_sketch, fit_encoding
from fedgat_app.federation.resume import Resumable
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.similarity import similarity_matrix
from fedgat_app.federation.strategy import as_record, as_weights
from fedgat_app.federation.variants import strategy_class
from fedgat_app.metrics import NO_FIGURES
from fedgat_app.models.build import build_network, flatten, weights_of
from fedgat_app.progress import Listener, RoundDone, Say
from fedgat_app.protocol.requests import Describe, Description, Encode
from fedgat_app.storage.documents import METRICS_FILE, write_json


def run_federation(roster: Roster, config: Config, out: Path, listener: Listener) -> dict[str, Any]:
    """Train, write the coordinator's results into `out`, and return the metrics."""
    started, say = time.perf_counter(), listener.say
    earlier = EarlierRun(Path(config.from_)) if config.from_ else None
    config = (earlier.settings_for(config, say) if earlier else config).without_paths()
    kind, sites = strategy_class(config), _meet(roster, config, say, encoded=bool(earlier))
    check_alike(sites)
    checkpoints = Resumable(out, config, sites, earlier)

    used = earlier.splits(sites) if earlier else []
    if new := [name for name in sites if used and name not in {s.site for s in used}]:
        say(f"New since the earlier run: {', '.join(new)}. A renamed site's figures would flatter.")
    periods = checkpoints.periods or periods_for(roster, config, sites, used, say)
    frames = frames_for(config, sites, periods, earlier)
    first = frames[roster.sites[0]]
    for remark in exchange_remarks(config, sites, frames):
        say(remark)
    boundaries = agree_and_sketch(roster, frames, [TRAIN, VALIDATION, TEST], say)
    settled = earlier.encoding if earlier else checkpoints.encoding
    encoding, examples = fit_encoding(roster, config.bins, settled)
    if config.rounds and not any(examples.values()):
        raise FedGATError("No site has a labelled row in its training period. See `fedgat check`.")
    labelling = [name for name, rows in examples.items() if rows]
    if config.rounds and len(labelling) < min(len(sites), 3):
        say(f"Only {' and '.join(labelling)} can train, so a sum does not hide a site's update.")
    roster.ask(Encode(encoding))
    labelled = sites[roster.sites[0]].labelled
    network = build_network(config, encoding.shape(config, labelled, len(first.labels)))
    if earlier:
        earlier.load_into(network, labelled)
    resumed = checkpoints.begin(frames, encoding, weights_of(network), say)
    preparation = {"seconds": time.perf_counter() - started, **roster.take_traffic()}

    strategy = kind(
        config,
        roster,
        sites,
        examples,
        say=say,
        on_round=lambda entry: listener.round_done(
            RoundDone(entry["round"], config.rounds, entry["loss"], entry["validation_pr_auc"])
        ),
        save=checkpoints.save,
    )
    result = strategy.start(roster.grid, as_record(weights_of(network)), config.rounds, resumed)
    if config.strategy != "local":  # each site then has its own model, and there is no other
        flatten(network).copy_(torch.tensor(as_weights(result.arrays)))
        model_files.save_weights(out, network)
        now = [
            EarlierSplit(name, periods[name], config.validation_share, site.split_fingerprint)
            for name, site in sites.items()
        ]
        model = {
            "run": strategy.digest,
            "config": config.settings(),
            "labelled": labelled,
            "labels": first.labels,
            "derive": first.derive,
            "encoding": asdict(encoding),
            # With no rounds, the weights have seen only what the earlier runs did.
            "splits": [asdict(split) for split in first.earlier + (now if config.rounds else [])],
        }
        model_files.write_model(out, model, [model_files.WEIGHTS_FILE])
    if absent := [name for name in sites if name not in strategy.reports]:
        say(f"{', '.join(absent)} missed the end. To get the model, run again: from=RUN rounds=0.")

    splits = {
        name: frames[name].periods.described(site.clock, site.time_unit)
        for name, site in sites.items()
    }
    topologies, literal = [site.topology for site in sites.values()], config.similarity == "literal"
    metrics = {
        "version": __version__,
        "run": strategy.digest,
        "config": config.settings(),
        "split": {"kind": ", ".join(sorted({split["kind"] for split in splits.values()}))},
        "similarity": similarity_matrix(topologies, literal=literal).tolist(),
        "weights": strategy.shares(list(sites)),
        "preparation": preparation,
        "rounds": strategy.progress.rounds,
        "best_round": strategy.progress.best_round,
        "stopped": strategy.stopped,
        "seconds": time.perf_counter() - started,
        "sites": {
            name: {
                "device": site.device,
                "fingerprint": site.fingerprint,
                "graph": asdict(site.topology),
                "split": splits[name],
                "boundary": boundaries[name],
                "validation": NO_FIGURES,
                "test": NO_FIGURES,
                **(strategy.reports.get(name) or {}),
            }
            for name, site in sites.items()
        },
    }
    write_json(out / METRICS_FILE, metrics)
    return metrics


def _meet(roster: Roster, config: Config, say: Say, encoded: bool) -> dict[str, Description]:
    count = len(roster.sites)
    # Onboarding onto an earlier run adds nothing up, so one bank can do it alone.
    needs_sums = bool(config.rounds) or not encoded or count > 1
    roster.timeout = config.timeout
    roster.form_group(roster.sites, masked=config.secure_aggregation, sums=needs_sums)
    if count == 2:
        say("With two sites, each can work out the other's update from the new model.")
    say(f"Reading {count} site{'s' * (count != 1)}.")
    return roster.ask(Describe(config)).clear
