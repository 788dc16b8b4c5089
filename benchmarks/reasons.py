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

from fedgat_app.data.ledger import TEST
from fedgat_app.data.spec import find_sites
from fedgat_app.detector.detector import Detector
from fedgat_app.engines.inline import inline_federation
from fedgat_app.explain.occlusion import Occlusion
from fedgat_app.explain.reasons import REASONS, candidates_of
from fedgat_app.federation.scoring import prepare_scoring
from fedgat_app.site.context import SiteContext
from fedgat_app.site.detection import part_logits
from fedgat_app.site.jobs.score import rows_to_score

DRAWS = 10


def trials(context: SiteContext, top: int, rng: np.random.Generator) -> np.ndarray:
    """[alerts, 3 + DRAWS] logits: the threshold, as scored, without the reasons, each draw."""
    detector, rows = Detector.load(context.home), rows_to_score(context)
    if context.config.shares_embeddings or len(detector.heads) > 1:
        raise SystemExit("This needs a run with one label that exchanges no embeddings.")
    logits = detector.blended(part_logits(context, detector, TEST, rows, None))
    order = np.argsort(-logits[:, 0], kind="stable")[:top]
    alerts, found = rows[order[detector.alerts(logits)[order, 0]]], [np.empty((0, 3 + DRAWS))]
    if not len(alerts):
        return found[0]
    for _, candidates in candidates_of(Occlusion(detector, context.inputs, None), alerts):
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
    with TemporaryDirectory() as out, inline_federation(folders, run, out=Path(out)) as federation:
        roster, host = federation
        prepare_scoring(roster, None, print)
        found = np.concatenate([trials(s.context, options.top, rng) for s in host.sites.values()])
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
