"""Training the detectors that are compared, and keeping their test scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedgat_app.arrays import Floats, Index
from fedgat_app.comparison.cell import FEDERATED, NETWORK, OWN, POOLED, Cell, Tested
from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION
from fedgat_app.data.sampling import Sample
from fedgat_app.detector.head import Head
from fedgat_app.detector.network_scorer import parts_of
from fedgat_app.detector.trees import Examples
from fedgat_app.engines.inline import inline_federation
from fedgat_app.federation.training import run_federation
from fedgat_app.hashing import scramble, seed_of
from fedgat_app.metrics import mean_pr_auc
from fedgat_app.progress import Listener, Say
from fedgat_app.site.context import SiteContext
from fedgat_app.site.detection import examples_of, fit_own_trees
from fedgat_app.site.outputs.assessment import assessment_of

Sites = dict[str, SiteContext]
HELD = (VALIDATION, TEST)


def federated(folders: dict[str, Path], config: Config, run: Path, threads: int, say: Say) -> Cell:
    """The detector that `fedgat train` gives, and its network alone."""
    tested: dict[str, dict[str, Tested]] = {FEDERATED: {}, NETWORK: {}}
    with _federation(folders, config, run, threads, say) as (metrics, sites):
        for name, site in sites.items():
            found = assessment_of(site)
            logits = {split: found.scores[split].logits for split in HELD}
            tested[FEDERATED][name] = _tested(site, logits, found.scores[TEST].alerts)
            tested[NETWORK][name] = _tested(site, {s: found.scores[s].network for s in HELD})
            # Whoever compares holds every site's files, so nothing is withheld from them.
            metrics["sites"][name] |= found.report
    return Cell(tested, metrics)


def baselines(folders: dict[str, Path], config: Config, run: Path, threads: int, say: Say) -> Cell:
    """Each site's own trees, and trees on the rows of all. `config` only prepares the columns."""
    cell = Cell({}, {})

    def prepared(exchange: str) -> Sites:
        (home := run / exchange).mkdir()
        each = max(threads // len(folders), 1)
        preparing = replace(config, exchange=exchange)
        with _federation(folders, preparing, home, each, say) as (_, sites):
            return sites

    def search(detector: str, group: Sites) -> None:
        say(f"Searching {detector} for {', '.join(group)}.")
        tested, chosen = _trees(group, threads)
        cell.tested.setdefault(detector, {}).update(tested)
        cell.facts.setdefault(detector, {}).update(dict.fromkeys(group, chosen))

    sites = prepared("none")
    for name, site in sites.items():
        search(OWN, {name: site})
    if len(sites) > 1:
        # A pooled graph shows paths across sites, and exchanged sketches equal its own.
        crossing = any(site.ledger.held_by(list(sites)).any() for site in sites.values())
        search(POOLED, prepared("sketch") if crossing and config.sketch_size else sites)
    return cell


@contextmanager
def _federation(
    folders: dict[str, Path], config: Config, run: Path, threads: int, say: Say
) -> Iterator[tuple[dict[str, Any], Sites]]:
    with inline_federation(folders, run, threads=threads) as (roster, host):
        metrics = run_federation(roster, config, run, Listener(say))
        yield metrics, {name: site.context for name, site in host.sites.items()}


def _trees(sites: Sites, threads: int) -> tuple[dict[str, Tested], list[Any]]:
    """One model for each label on these sites' rows, and the parameters that each was given."""
    train, validation = (pooled_rows(sites, split) for split in (TRAIN, VALIDATION))
    trees = fit_own_trees(next(iter(sites.values())), train, validation, threads)

    def logits(site: SiteContext, split: int) -> Floats:
        rows = site.data.labelled(split)
        found = np.empty((len(rows), len(trees.by_label)), np.float32)
        for part in parts_of(len(rows)):
            found[part] = trees.logits(site.inputs.head_columns(split, rows[part]))
        return found

    tested = {n: _tested(site, {s: logits(site, s) for s in HELD}) for n, site in sites.items()}
    return tested, trees.parameters


def pooled_rows(sites: Sites, split: int) -> Examples:
    """All the sites' labelled rows, however many, with a crossing transfer only once."""
    examples, seen = [], np.empty(0, np.uint64)
    for site in sites.values():
        rows = site.data.labelled(split)
        keys = _keys(site, rows)
        rows, seen = rows[~pd.Index(keys).isin(seen)], np.append(seen, keys)
        examples.append(examples_of(site, split, Sample(rows, np.ones(len(rows)))))
    return Examples(*map(np.concatenate, zip(*examples, strict=True)))


def _keys(site: SiteContext, rows: Index) -> NDArray[np.uint64]:
    """Two banks' copies of a transfer share a key. Their accounts do not, even with one id."""
    keys = site.ledger.rows.keys[rows]
    return np.where(site.data.halved[rows], keys, scramble(keys, seed_of(site.ledger.name)))


def _tested(
    site: SiteContext, logits: dict[int, Floats], alerts: NDArray[np.bool_] | None = None
) -> Tested:
    """Without `alerts`, the threshold is chosen as the site's head chooses its own."""
    rows, time = site.data.labelled(TEST), site.ledger.rows.time
    known = site.data.labels[site.data.labelled(VALIDATION)]
    if alerts is None:
        heads = [Head() for _ in known.T]
        for head, scores, labels in zip(heads, logits[VALIDATION].T, known.T, strict=True):
            head.choose_threshold(scores.astype(np.float64), labels, site.config.max_fpr)
        alerts = logits[TEST] >= np.array([head.threshold for head in heads])
    return Tested(
        keys=_keys(site, rows),
        time=np.full(len(rows), np.nan) if time is None else time[rows],
        labels=site.data.labels[rows],
        logits=logits[TEST],
        alerts=alerts,
        validation_pr_auc=mean_pr_auc(known, logits[VALIDATION]),
    )
