"""Small site folders to train and score on, and ways to alter their files."""

import shutil
import tomllib

import numpy as np
import pandas as pd
import tomli_w

from fedgat_app.data.generate import generate_sites

DAY = pd.Timedelta(days=1)


def payments(seed=0, rows=500):
    """Card payments. Fraud goes with large amounts, and stays with a few cards."""
    rng = np.random.default_rng(seed)
    card = rng.integers(0, rows // 10, rows)
    amount = rng.lognormal(4, 1, rows).round(2)
    fraud = rng.random(rows) < np.where(amount > 180, 0.9, np.where(card % 10 == 0, 0.7, 0.02))
    time = pd.Timestamp("2025-01-01") + DAY * pd.Series(np.sort(rng.integers(0, 100, rows)))
    return pd.DataFrame(
        {
            "id": [f"p{row}" for row in range(rows)],
            "time": time,
            "card": card,
            "Amount": amount,
            "noise": rng.normal(size=rows).round(3),
            "shop": rng.choice(["Food", "Fuel", "Toys"], rows),
            "fraud": fraud.astype(int),
            "known": (time + 3 * DAY).where(fraud),
        }
    ).astype({"time": str, "card": str})


PAYMENT_KEYS = {
    "id": "id",
    "label": "fraud",
    "time": "time",
    "label-time": "known",
    "features": ["Amount", "noise"],
    "categories": ["shop"],
    "links": [["card"]],
}


def write_site(folder, **tables):
    """Each table is (rows, its keys in site.toml)."""
    folder.mkdir(parents=True)
    description = {"name": folder.name}
    for kind, (rows, keys) in tables.items():
        rows.to_csv(folder / f"{kind}.csv", index=False)
        description[kind] = {"file": f"{kind}.csv", **keys}
    (folder / "site.toml").write_text(tomli_w.dumps(description))
    return folder


def make_sites(folder, kind):
    """Labels on linked "payments", or on the "accounts" or "transfers" of banks that exchange."""
    if kind == "payments":
        for seed, name in enumerate(("bank-01", "bank-02")):
            write_site(folder / name, nodes=(payments(seed), PAYMENT_KEYS))
    else:
        generate_sites(folder, banks=3, accounts=900, transfers=2400, label=kind)
    return folder


def read_cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def altered(sites, folder, pattern, change):
    """A copy of the sites, with `change(cells, site name)` applied to the files that match."""
    shutil.copytree(sites, folder)
    paths = sorted(folder.glob(pattern))
    assert paths
    for path in paths:
        change(read_cells(path), path.parent.name).to_csv(path, index=False)
    return folder


def with_policy(sites, pattern="*", **rules):
    """Add rules to the `[policy]` of the sites that match."""
    for path in sites.glob(f"{pattern}/site.toml"):
        description = tomllib.loads(path.read_text())
        description["policy"] = description.get("policy", {}) | rules
        path.write_text(tomli_w.dumps(description))
    return sites


def without_keys(site, table, *keys):
    """Take keys out of a table of site.toml, or with none the whole table."""
    description = tomllib.loads((site / "site.toml").read_text())
    for key in keys:
        del description[table][key]
    if not keys:
        del description[table]
    (site / "site.toml").write_text(tomli_w.dumps(description))
