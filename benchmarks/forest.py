"""Test PR-AUC of one site's detectors beside a random forest's, on the same splits.

python benchmarks/forest.py SITE [SEEDS]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score

from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST, TRAIN
from fedgat_app.data.spec import find_sites
from fedgat_app.engines.inline import inline_federation
from fedgat_app.federation.training import run_federation
from fedgat_app.progress import Listener


def one_seed(sites: Path, seed: int) -> dict[str, float]:
    found = {}
    for preset in ("paper", "default"):
        config = Config.from_settings({"preset": preset, "seed": seed})
        with (
            TemporaryDirectory() as run,
            inline_federation(find_sites(sites), Path(run)) as (roster, host),
        ):
            [site] = run_federation(roster, config, Path(run), Listener(lambda _: None))[
                "sites"
            ].values()
        found[preset] = site["test"]["pr_auc"]
    found["default, network alone"] = site["test"]["network_pr_auc"]
    [context] = (site.context for site in host.sites.values())
    x, y = np.column_stack([*context.ledger.rows.numbers.values()]), context.data.labels[:, 0]
    train, test = context.data.labelled(TRAIN), context.data.labelled(TEST)
    forest = RandomForestClassifier(500, random_state=seed).fit(x[train], y[train])
    found["random forest"] = average_precision_score(y[test], forest.predict_proba(x[test])[:, 1])
    return found | {"chance": y[test].mean()}


seeds = range(int(sys.argv[2]) if len(sys.argv) > 2 else 5)
print(pd.DataFrame(one_seed(Path(sys.argv[1]), s) for s in seeds).agg(["mean", "std"]).T.round(3))
