"""A whole run at the coordinator, from the sites' descriptions to metrics.json."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from fedgat_app import __version__
from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.data.overlap import EarlierSplit
from fedgat_app.data.plan import RunPlan
from fedgat_app.detector import model_files
from fedgat_app.errors import FedGATError
from fedgat_app.features.encoding import Encoding
from fedgat_app.federation.base_strategy import BaseStrategy, as_record, as_weights
from fedgat_app.federation.earlier import EarlierRun
from fedgat_app.federation.periods import Described, periods_for
from fedgat_app.federation.planning import check_alike, exchange_remarks, plans_for
from fedgat_app.federation.preparation import agree_and_sketch, fit_encoding
from fedgat_app.federation.resume import RunCheckpoints
from fedgat_app.federation.roster import Roster
from fedgat_app.federation.similarity import similarity_matrix
from fedgat_app.federation.variants import strategy_class
from fedgat_app.metrics import NO_FIGURES
from fedgat_app.models.build import build_network, flatten, weights_of
from fedgat_app.models.network import Network
from fedgat_app.plugins import check_settings
from fedgat_app.progress import Listener, Say
from fedgat_app.protocol.requests import Describe, Encode
from fedgat_app.storage.documents import METRICS_FILE, write_json


@dataclass(frozen=True)
class _Prepared:
    """What is settled before the first round. Each mapping is by site."""

    sites: Described
    plans: dict[str, RunPlan]
    boundaries: dict[str, Any]
    encoding: Encoding
    examples: dict[str, float]  # labelled training rows

    @property
    def labelled(self) -> str:
        return next(iter(self.sites.values())).labelled

    @property
    def any_plan(self) -> RunPlan:
        """For what all the plans have in common."""
        return next(iter(self.plans.values()))


def run_federation(roster: Roster, config: Config, out: Path, listener: Listener) -> dict[str, Any]:
    """Train, write the coordinator's results into `out`, and return the metrics."""
    started, say = time.perf_counter(), listener.say
    earlier = EarlierRun(Path(config.from_)) if config.from_ else None
    if earlier:
        config = earlier.settings_for(config, say)
    config = config.without_paths()
    kind = strategy_class(config)
    check_settings(config)

    sites = _meet(roster, config, earlier, say)
    checkpoints = RunCheckpoints(out, config, sites, earlier)
    prepared = _prepare(roster, config, sites, earlier, checkpoints, say)
    shape = prepared.encoding.shape(config, prepared.labelled, len(prepared.any_plan.labels))
    network = build_network(config, shape)
    if earlier:
        earlier.load_into(network, prepared.labelled)
    resumed = checkpoints.begin(prepared.plans, prepared.encoding, weights_of(network), say)
    preparation = {"seconds": time.perf_counter() - started, **roster.take_traffic()}

    strategy = kind(
        config,
        roster,
        sites,
        prepared.examples,
        say=say,
        on_round=listener.round_done,
        save=checkpoints.save,
    )
    result = strategy.start(roster.grid, as_record(weights_of(network)), config.rounds, resumed)
    if strategy.shares_model:
        flatten(network).copy_(torch.tensor(as_weights(result.arrays)))
        _write_model(out, network, config, prepared, strategy.digest)
    if absent := [name for name in sites if name not in strategy.reports]:
        say(f"{', '.join(absent)} missed the end. To get the model, run again: from=RUN rounds=0.")

    metrics = _metrics(strategy, prepared, preparation, time.perf_counter() - started)
    write_json(out / METRICS_FILE, metrics)
    return metrics


def _meet(roster: Roster, config: Config, earlier: EarlierRun | None, say: Say) -> Described:
    """Form the group, and have each site read and describe its books."""
    count = len(roster.sites)
    # Onboarding onto an earlier run adds nothing up, so one bank can do it alone.
    onboards_alone = earlier is not None and not config.rounds and count == 1
    roster.timeout = config.timeout
    roster.form_group(roster.sites, masked=config.secure_aggregation, sums=not onboards_alone)
    if count == 2:
        say("With two sites, each can work out the other's update from the new model.")
    say("Reading 1 site." if count == 1 else f"Reading {count} sites.")
    sites = roster.ask(Describe(config)).clear
    check_alike(sites)
    return sites


def _prepare(
    roster: Roster,
    config: Config,
    sites: Described,
    earlier: EarlierRun | None,
    checkpoints: RunCheckpoints,
    say: Say,
) -> _Prepared:
    """Cut time, agree the boundaries, sketch walks, and fit the encoding."""
    used = earlier.splits(sites) if earlier else []
    if used and (new := [name for name in sites if name not in {split.site for split in used}]):
        say(f"New since the earlier run: {', '.join(new)}. A renamed site's figures would flatter.")
    periods = checkpoints.periods or periods_for(roster, config, sites, used, say)
    plans = plans_for(config, sites, periods, earlier)
    for remark in exchange_remarks(config, sites, plans):
        say(remark)
    boundaries = agree_and_sketch(roster, plans, [TRAIN, VALIDATION, TEST], say)

    settled = earlier.encoding if earlier else checkpoints.encoding
    encoding, examples = fit_encoding(roster, config.bins, settled)
    labelling = [name for name, rows in examples.items() if rows]
    if config.rounds and not labelling:
        raise FedGATError("No site has a labelled row in its training period. See `fedgat check`.")
    if config.rounds and len(labelling) < min(len(sites), 3):
        say(f"Only {' and '.join(labelling)} can train, so a sum does not hide a site's update.")
    roster.ask(Encode(encoding))
    return _Prepared(sites, plans, boundaries, encoding, examples)


def _write_model(
    out: Path, network: Network, config: Config, prepared: _Prepared, digest: str
) -> None:
    """The shared model, with what a later run needs to start from it."""
    splits = list(prepared.any_plan.earlier)
    if config.rounds:  # or else the weights have seen only what the earlier runs did
        for name, site in prepared.sites.items():
            periods, share = prepared.plans[name].periods, config.validation_share
            splits.append(EarlierSplit(name, periods, share, site.split_fingerprint))
    model = {
        "run": digest,
        "config": config.settings(),
        "labelled": prepared.labelled,
        "labels": prepared.any_plan.labels,
        "derive": prepared.any_plan.derive,
        "encoding": asdict(prepared.encoding),
        "splits": [asdict(split) for split in splits],
    }
    model_files.save_weights(out, network)
    model_files.write_model(out, model, [model_files.WEIGHTS_FILE])


def _metrics(
    strategy: BaseStrategy, prepared: _Prepared, preparation: dict[str, Any], seconds: float
) -> dict[str, Any]:
    config, sites = strategy.config, prepared.sites
    splits = {
        name: prepared.plans[name].periods.described(site.clock, site.time_unit)
        for name, site in sites.items()
    }
    topologies, literal = [site.topology for site in sites.values()], config.similarity == "literal"
    return {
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
        "seconds": seconds,
        "sites": {
            name: {
                "device": site.device,
                "fingerprint": site.fingerprint,
                "graph": asdict(site.topology),
                "split": splits[name],
                "boundary": prepared.boundaries[name],
                "validation": NO_FIGURES,
                "test": NO_FIGURES,
                **(strategy.reports.get(name) or {}),
            }
            for name, site in sites.items()
        },
    }
