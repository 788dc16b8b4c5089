"""The first job of a run: read the site's folder, and describe its books to the coordinator."""

import numpy as np

from fedgat_app import __version__
from fedgat_app.arrays import NO_ONE
from fedgat_app.config import Config
from fedgat_app.data.ledger import TRAIN, VALIDATION, Ledger
from fedgat_app.data.overlap import split_fingerprint
from fedgat_app.data.round_times import round_down, roundest_cut, tick_for, widened
from fedgat_app.data.splits import find_cuts, leaves_transfers, period_of, time_counter
from fedgat_app.data.times import format_time, parse_time
from fedgat_app.errors import Refusal
from fedgat_app.features.builder import all_events
from fedgat_app.features.families.earlier_labels import has_late_cases
from fedgat_app.models.machine import pick_device
from fedgat_app.protocol.clear import Description, Topology
from fedgat_app.protocol.requests import Describe
from fedgat_app.site.context import SiteContext
from fedgat_app.site.job import Outcome, TrainingMemory
from fedgat_app.site.topology import topology_of
from fedgat_app.storage.checkpoints import Checkpoints


def describe(site: SiteContext, job: Describe, memory: TrainingMemory) -> Outcome:
    device = pick_device(job.config)  # before reading, so that a missing GPU is said at once
    ledger = site.ledger
    period, scored = period_of(ledger.nodes.time, ledger.edges.time), period_of(ledger.rows.time)
    tick = tick_for(ledger.times() if ledger.rows.time is None else ledger.rows.time, ledger.clock)
    if site.deployed:
        _check_cuts_are_round(job.config, ledger, tick)
    if Checkpoints(site.home).has_format_1():  # that run had the exact times, and goes on with them
        tick = 0
    own_cuts = None
    if scored:
        own_cuts = find_cuts(time_counter(ledger, []), scored, job.config.validation_share, tick)
    description = Description(
        version=__version__,
        fingerprint=ledger.fingerprint,
        device=device.type,
        labelled=ledger.labelled,
        labels=ledger.label_names,
        has_columns=bool(ledger.rows.numbers or ledger.rows.categories),
        exchange=ledger.policy.exchange,
        vectors=ledger.policy.allows_vectors(deployed=site.deployed),
        accounts=ledger.owned,
        transfers=len(ledger.edges),
        topology=_topology(site, job.config),
        clock=ledger.clock,
        time_unit=ledger.time_unit,
        rounded=tick > 0,
        period=widened(period, tick),
        scored_period=widened(scored, tick),
        own_cuts=own_cuts,
        has_split_column=ledger.rows.split is not None,
        split_fingerprint=split_fingerprint(ledger),
        saw_late_cases=not tick and has_late_cases(ledger, job.config),
        column_cuts=_column_cuts(ledger, tick),
    )
    return Outcome(clear=description)


def _topology(site: SiteContext, config: Config) -> Topology:
    """Of the transfers and the links together."""
    ledger = site.ledger
    events = all_events(site.store, ledger, config)
    links = events[events.edge == NO_ONE]
    source = np.concatenate([ledger.source, links.node])
    target = np.concatenate([ledger.target, links.other])
    return topology_of(source, target, len(ledger.nodes))


def _check_cuts_are_round(config: Config, ledger: Ledger, tick: float) -> None:
    """Two runs whose cuts are one row apart would differ by that row's label."""
    if config.validation_share != round(config.validation_share, 2):
        raise Refusal("it takes validation-share only in whole percents, such as 0.15.")
    if config.train_until and ledger.rows.time is not None:
        for text in (config.train_until, config.validate_until):
            cut = parse_time(text, ledger.clock, ledger.time_unit)
            if cut != round_down(cut, tick):
                near = format_time(round_down(cut, tick), ledger.clock, ledger.time_unit)
                raise Refusal(f"it cuts its books only at round times, such as {near} for {text}.")


def _column_cuts(ledger: Ledger, tick: float) -> list[float] | None:
    """The round times that cut where a `split` column does, if it follows time."""
    time, split = ledger.rows.time, ledger.rows.split
    if time is None or split is None:
        return None
    spans = [period_of(time[(split >= TRAIN) & (split <= last)]) for last in (TRAIN, VALIDATION)]
    cuts = [roundest_cut(span[1], ledger.times(), tick) for span in spans if span]
    return cuts if len(cuts) == 2 and leaves_transfers(time_counter(ledger, []), cuts[0]) else None
