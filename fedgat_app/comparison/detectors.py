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
from fedgat_app.detector.detector import head_examples, opinion_of_trees, trees_for
from fedgat_app.detector.head import Head
from fedgat_app.detector.trees import Examples
from fedgat_app.engines.inline import inline_federation
from fedgat_app.federation.training import run_federation
from fedgat_app.hashing import scramble, seed_of
from fedgat_app.metrics import mean_pr_auc
from fedgat_app.progress import Listener, Say
from fedgat_app.site.assessment import assessment_of
from fedgat_app.site.context import Workspace

Works = dict[str, Workspace]
HELD = (VALIDATION, TEST)


def federated(folders: dict[str, Path], config: Config, run: Path, threads: int, say: Say) -> Cell:
    """The detector that `fedgat train` gives, and its network alone."""
    tested: dict[str, dict[str, Tested]] = {FEDERATED: {}, NETWORK: {}}
    with _federation(folders, config, run, threads, say) as (metrics, works):
        for name, work in works.items():
            found = assessment_of(work)
            logits = {split: found.scores[split].logits for split in HELD}
            tested[FEDERATED][name] = _tested(work, logits, found.scores[TEST].alerts)
            tested[NETWORK][name] = _tested(work, {s: found.scores[s].network for s in HELD})
            # Whoever compares holds every site's files, so nothing is withheld from them.
            metrics["sites"][name] |= found.report
    return Cell(tested, metrics)


def baselines(folders: dict[str, Path], config: Config, run: Path, threads: int, say: Say) -> Cell:
    """Each site's own trees, and trees on the rows of all. `config` only prepares the columns."""
    cell = Cell({}, {})

    def prepared(exchange: str) -> Works:
        (home := run / exchange).mkdir()
        each = max(threads // len(folders), 1)
        with _federation(folders, replace(config, exchange=exchange), home, each, say) as (
            _,
            works,
        ):
            return works

    def search(detector: str, group: Works) -> None:
        say(f"Searching {detector} for {', '.join(group)}.")
        tested, chosen = _trees(group, threads)
        cell.tested.setdefault(detector, {}).update(tested)
        cell.facts.setdefault(detector, {}).update(dict.fromkeys(group, chosen))

    works = prepared("none")
    for name, work in works.items():
        search(OWN, {name: work})
    if len(works) > 1:
        # A pooled graph shows paths across sites, and exchanged sketches equal its own.
        crossing = any(work.ledger.held_by(list(works)).any() for work in works.values())
        search(POOLED, prepared("sketch") if crossing and config.sketch_size else works)
    return cell


@contextmanager
def _federation(
    folders: dict[str, Path], config: Config, run: Path, threads: int, say: Say
) -> Iterator[tuple[dict[str, Any], Works]]:
    with inline_federation(folders, run, threads=threads) as (roster, host):
        metrics = run_federation(roster, config, run, Listener(say))
        yield metrics, {name: site.work for name, site in host.sites.items()}


def _trees(works: Works, threads: int) -> tuple[dict[str, Tested], list[Any]]:
    """One model for each label on these sites' rows, and the parameters that each was given."""
    train, validation = (pooled_rows(works, split) for split in (TRAIN, VALIDATION))
    codes, found = trees_for(next(iter(works.values())), train, validation, threads)
    heads = [Head(trees) for trees, _ in found]

    def logits(work: Workspace, split: int) -> Floats:
        return opinion_of_trees(work, heads, codes, split, work.labelled(split))

    tested = {n: _tested(work, {s: logits(work, s) for s in HELD}) for n, work in works.items()}
    return tested, [parameters for _, parameters in found]


def pooled_rows(works: Works, split: int) -> Examples:
    """All the sites' labelled rows, however many, with a crossing transfer only once."""
    examples, seen = [], np.empty(0, np.uint64)
    for work in works.values():
        rows = work.labelled(split)
        keys = _keys(work, rows)
        rows, seen = rows[~pd.Index(keys).isin(seen)], np.append(seen, keys)
        examples.append(head_examples(work, split, Sample(rows, np.ones(len(rows)))))
    return Examples(*map(np.concatenate, zip(*examples, strict=True)))


def _keys(work: Workspace, rows: Index) -> NDArray[np.uint64]:
    """Two banks' copies of a transfer share a key. Their accounts do not, even with one id."""
    keys = work.ledger.rows.keys[rows]
    return np.where(work.halved[rows], keys, scramble(keys, seed_of(work.ledger.name)))


def _tested(
    work: Workspace, logits: dict[int, Floats], alerts: NDArray[np.bool_] | None = None
) -> Tested:
    """Without `alerts`, the threshold is chosen as the site's head chooses its own."""
    rows, time = work.labelled(TEST), work.ledger.rows.time
    known = work.labels[work.labelled(VALIDATION)]
    if alerts is None:
        heads = [Head() for _ in known.T]
        for head, scores, labels in zip(heads, logits[VALIDATION].T, known.T, strict=True):
            head.choose_threshold(scores.astype(np.float64), labels, work.config.max_fpr)
        alerts = logits[TEST] >= np.array([head.threshold for head in heads])
    return Tested(
        keys=_keys(work, rows),
        time=np.full(len(rows), np.nan) if time is None else time[rows],
        labels=work.labels[rows],
        logits=logits[TEST],
        alerts=alerts,
        validation_pr_auc=mean_pr_auc(known, logits[VALIDATION]),
    )
