"""The jobs that come before training: describe the site, agree the boundary, count its columns."""

import numpy as np
from numpy.typing import NDArray

from fedgat_app import __version__
from fedgat_app.arrays import NO_ONE, Floats, Index
from fedgat_app.config import Config
from fedgat_app.data.ledger import TRAIN, VALIDATION, Ledger, Table
from fedgat_app.data.overlap import split_fingerprint, split_sketch
from fedgat_app.data.quantiles import Tally
from fedgat_app.data.round_times import round_down, roundest_cut, tick_for, widened
from fedgat_app.data.splits import (
    find_cuts,
    held_twice,
    is_starved,
    leaves_transfers,
    period_of,
    time_counter,
)
from fedgat_app.data.times import format_time, parse_time
from fedgat_app.errors import Refusal
from fedgat_app.features.catalogue import check_columns
from fedgat_app.features.encoding import BUCKETS, Features, buckets_of
from fedgat_app.features.named import has_late_cases
from fedgat_app.hashing import seed_of, uniform
from fedgat_app.models.machine import pick_device
from fedgat_app.plugins import check_inside_app
from fedgat_app.protocol import requests as m
from fedgat_app.protocol.sums import COUNTS
from fedgat_app.site.context import Workspace
from fedgat_app.site.exchange import boundary
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.topology import topology_of
from fedgat_app.storage.checkpoints import Checkpoints

MOST_FITTED = 2**18  # rows of a table: more would hardly move a quantile
Fitted = tuple[Features, NDArray[np.bool_]]  # a table's training rows, and which weigh a half


def describe(work: Workspace, job: m.Describe, kept: TrainingMemory) -> Outcome:
    device = pick_device(job.config)  # before reading, so that a missing GPU is said at once
    ledger = work.ledger
    events = work.all_events(job.config)
    links = events[events.edge == NO_ONE]
    period, scored = period_of(ledger.nodes.time, ledger.edges.time), period_of(ledger.rows.time)
    tick = tick_for(ledger.times() if ledger.rows.time is None else ledger.rows.time, ledger.clock)
    if work.deployed:
        _check_cuts_are_round(job.config, ledger, tick)
    if Checkpoints(work.home).has_format_1():  # that run had the exact times, and goes on with them
        tick = 0
    count = time_counter(ledger, [])
    description = m.Description(
        version=__version__,
        fingerprint=ledger.fingerprint,
        device=device.type,
        labelled=ledger.labelled,
        labels=ledger.label_names,
        has_columns=bool(ledger.rows.numbers or ledger.rows.categories),
        exchange=ledger.policy.exchange,
        vectors=ledger.policy.allows_vectors(deployed=work.deployed),
        accounts=ledger.owned,
        transfers=len(ledger.edges),
        topology=topology_of(
            np.concatenate([ledger.source, links.node]),
            np.concatenate([ledger.target, links.other]),
            len(ledger.nodes),
        ),
        clock=ledger.clock,
        time_unit=ledger.time_unit,
        rounded=tick > 0,
        period=widened(period, tick),
        scored_period=widened(scored, tick),
        own_cuts=scored and find_cuts(count, scored, job.config.validation_share, tick),
        has_split_column=ledger.rows.split is not None,
        split_fingerprint=split_fingerprint(ledger),
        saw_late_cases=not tick and has_late_cases(ledger, job.config),
        column_cuts=_column_cuts(ledger, tick),
    )
    return Outcome(clear=description)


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
    time, split = ledger.rows.time, ledger.rows.split
    if time is None or split is None:
        return None
    spans = [period_of(time[(split >= TRAIN) & (split <= last)]) for last in (TRAIN, VALIDATION)]
    cuts = [roundest_cut(span[1], ledger.times(), tick) for span in spans if span]
    return cuts if len(cuts) == 2 and leaves_transfers(time_counter(ledger, []), cuts[0]) else None


def count_times(work: Workspace, job: m.CountTimes, kept: TrainingMemory) -> Outcome:
    count = work.store.cached("fit-times", lambda: time_counter(work.ledger, job.members))
    return Outcome({COUNTS: count(job.edges)})


def try_cuts(work: Workspace, job: m.TryCuts, kept: TrainingMemory) -> Outcome:
    return Outcome(clear=is_starved(work.ledger.rows.time, job.cuts, job.validation_share))


def match_splits(work: Workspace, job: m.MatchSplits, kept: TrainingMemory) -> Outcome:
    sites = job.sites if work.ledger.name in job.sites else []
    return Outcome({COUNTS: split_sketch(work.ledger, sites)})


def agree(work: Workspace, job: m.Agree, kept: TrainingMemory) -> Exchanging[Outcome]:
    if work.deployed:  # before the frame is kept, or a later job would load the model it names
        check_inside_app(job.frame.config.model)
    work.store.put("agreed", job)
    frame = job.frame
    agreed = yield from boundary.agree(work.ledger, frame.periods, frame.partners)
    work.store.put("boundary", agreed)
    # How much two banks deal with each other is their business, so it goes in their own reports.
    return Outcome(clear=None if work.deployed else agreed.counts)


def list_columns(work: Workspace, job: m.ListColumns, kept: TrainingMemory) -> Outcome:
    tables = {table: features for table, (features, _) in _samples(work).items()}
    columns = m.ColumnNames(
        [[table, name] for table, features in tables.items() for name in features.numbers],
        [[table, name] for table, features in tables.items() for name in features.categories],
        float(work.label_weights(work.labelled(TRAIN)).sum()),
    )
    if not job.degrees:
        return Outcome(clear=columns)
    events = work.events(TRAIN)
    degree = np.bincount(2 * events.node + (events.direction > 0))[: 2 * work.ledger.owned]
    degree = degree[degree > 0]
    # In thousandths, as whole numbers: the total is beyond the range of fixed point.
    log_degree = np.rint(1000 * np.log1p(degree)).sum()
    return Outcome({COUNTS: np.array([log_degree, 1000 * len(degree)])}, columns)


def count_values(work: Workspace, job: m.CountValues, kept: TrainingMemory) -> Outcome:
    def tally(column: m.Column) -> Tally:
        return work.store.cached(f"fit-tally-{column}", lambda: Tally(*_values(work, column)))

    counts = [tally(c).at_or_below(edges) for c, edges in zip(job.columns, job.edges, strict=True)]
    return Outcome({COUNTS: np.stack(counts)})


def sum_moments(work: Workspace, job: m.SumMoments, kept: TrainingMemory) -> Outcome:
    moments = np.zeros((2, len(job.columns)))
    for i, column in enumerate(job.columns):
        values, halved = _values(work, column)
        z, weight = (values - job.centre[i]) / job.scale[i], (2 - halved) / max(job.total[i], 1)
        moments[:, i] = np.nansum(weight * z), np.nansum(weight * z * z)
    return Outcome({"moments": moments})


def count_categories(work: Workspace, job: m.CountCategories, kept: TrainingMemory) -> Outcome:
    counts = np.zeros((len(job.columns), BUCKETS), np.int64)
    for row, (table, name) in zip(counts, job.columns, strict=True):
        features, halved = _samples(work)[table]
        if name in features.categories:
            buckets = buckets_of(features.categories[name])
            row[:] = np.bincount(buckets + 1, 2 - halved, BUCKETS + 1)[1:]
    return Outcome({COUNTS: counts})


def encode(work: Workspace, job: m.Encode, kept: TrainingMemory) -> Outcome:
    check_columns(job.encoding, work.ledger)
    work.store.put("encoding", job.encoding)
    work.store.forget("fit-")
    return Outcome()


def _values(work: Workspace, column: m.Column) -> tuple[Floats, NDArray[np.bool_]]:
    features, halved = _samples(work)[column[0]]
    values = features.numbers.get(column[1], np.full(features.rows, np.nan))
    return values.astype(np.float64, copy=False), halved


def _samples(work: Workspace) -> dict[str, Fitted]:
    """The rows that the encoding is fitted on: never a validation or test row."""

    def build() -> dict[str, Fitted]:
        ledger, rows = work.ledger, np.flatnonzero(work.split == TRAIN)
        nodes, edges = rows, np.flatnonzero(work.transfers(TRAIN))
        if ledger.labelled == "edges":
            transfers = np.bincount(work.ends(rows).ravel())
            nodes, edges = np.flatnonzero(transfers[: ledger.owned]), rows
            nodes = nodes[work.boundary.born[nodes] == TRAIN]
        if work.config.sample_size:
            nodes, edges = _thinned(nodes, ledger.nodes), _thinned(edges, ledger.edges)
            rows = _thinned(rows, ledger.rows)
        return {
            "nodes": (work.node_features(TRAIN)[nodes], np.zeros(len(nodes), bool)),
            "edges": (work.edge_features()[edges], held_twice(ledger, work.frame.members)[edges]),
            "context": (work.context_features()[rows], work.halved[rows]),
        }

    return work.store.get("fit-samples", build)


def _thinned(rows: Index, table: Table) -> Index:
    share = MOST_FITTED / max(len(rows), 1)
    return rows[uniform(table.keys[rows], seed_of("encoding")) < share]
