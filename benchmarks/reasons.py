"""How far alerts' scores fall without their reasons, and without as many drawn at random.

    python benchmarks/reasons.py SITES RUN [--top N]

An alert's reasons are found one at a time and removed here together. The random ones come from
the same candidates: its counterparties, and the columns in which it is not already typical.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.special import expit

from fedgat_app.data.spec import find_sites
from fedgat_app.detector.model_files import site_model
from fedgat_app.engines.inline import inline_federation
from fedgat_app.explain.reasons import REASONS, candidates_of
from fedgat_app.federation.scoring import run_scoring
from fedgat_app.site.context import Workspace
from fedgat_app.site.jobs.score import rows_to_score
from fedgat_app.site.saved import load_detector

DRAWS = 10


def trials(work: Workspace, top: int, rng: np.random.Generator) -> np.ndarray:
    """[alerts, 3 + DRAWS] logits: the threshold, as scored, without the reasons, each draw."""
    detector, rows = load_detector(work), rows_to_score(work)
    if detector.learner.exchanges or len(detector.heads) > 1:
        raise SystemExit("This needs a run with one label that exchanges no embeddings.")
    logits = detector.logits(rows, None)
    order = np.argsort(-logits[:, 0], kind="stable")[:top]
    alerts, found = rows[order[detector.alerts(logits)[order, 0]]], [np.empty((0, 3 + DRAWS))]
    for _, candidates in candidates_of(detector, alerts, None):
        count = len(candidates.rows)
        removed = np.full((count, 2 + DRAWS, REASONS), -1)
        for i, effects in enumerate(candidates.effects(np.zeros(count, int))):
            reasons = [*candidates.reasons(i, effects)]
            possible = np.flatnonzero(candidates.possible[i])
            draws = [rng.choice(possible, len(reasons), replace=False) for _ in range(DRAWS)]
            removed[i, 1:, : len(reasons)] = [reasons, *draws]
        row = np.arange(count).repeat(2 + DRAWS)
        without = candidates.logits_without(row, removed.reshape(-1, REASONS)).reshape(count, -1)
        found.append(np.c_[np.full(count, detector.heads[0].threshold), without])
    return np.concatenate(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sites", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--top", type=int, default=200, help="at most this many alerts at a site")
    options = parser.parse_args()
    folders, run, rng = find_sites(options.sites), options.run, np.random.default_rng(0)
    models = {name: site_model(run, name) for name in folders}
    with TemporaryDirectory() as out, inline_federation(folders, run, out=Path(out)) as federation:
        roster, host = federation
        run_scoring(roster, models, since=None, top=0, say=print)
        found = np.concatenate([trials(s.work, options.top, rng) for s in host.sites.values()])
    threshold, whole = found[:, :1], found[:, 1:2]
    print(f"{len(found):,} alerts, mean score {expit(whole).mean():.3f}")
    for name, logits in (("its reasons", found[:, 2:3]), ("random ones", found[:, 3:])):
        print(
            f"Without {name}: mean score {expit(logits).mean():.3f}, "
            f"log-odds down {(whole - logits).mean():.2f}, "
            f"{(logits < threshold).mean():.0%} no longer alerts"
        )


if __name__ == "__main__":
    main()
