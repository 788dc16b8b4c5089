"""Cutting a data set into site folders."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE
from fedgat_app.data.site_writer import site_names, write_site
from fedgat_app.datasets.assignment import Assignment, place
from fedgat_app.datasets.dataset import DataSet, read_data_set, unused_name
from fedgat_app.datasets.partition_spec import load_partition_spec
from fedgat_app.storage.staged import staged

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SiteSummary:
    nodes: int  # the site's own
    transfers: int
    crossing: int  # transfers that another site holds too
    labelled: int  # rows with a label
    positives: int  # rows with a positive label


def partition(
    spec: str,
    data: Path,
    out: Path,
    *,
    by: str | None = None,
    sites: int | None = None,
    seed: int | None = None,
) -> dict[str, SiteSummary]:
    """Write the site folders `out/site-01`, ... from the files in the folder `data`.

    `spec` is a path or the name of a packaged spec; the keywords replace its `[partition]` keys.
    What the user should know, such as sites left out for being empty, is logged as a warning.
    """
    chosen = load_partition_spec(spec, {"by": by, "sites": sites, "seed": seed})
    with staged(out) as folder:
        whole = read_data_set(chosen.site, data)
        for note in whole.notes:
            log.warning(note)
        placement = place(whole, chosen)
        if placement.strays:
            what = "transfer(s)" if placement.owner is None else "account(s)"
            where = "" if placement.owner is None else "a counterparty's site, or else "
            log.warning(
                f"{placement.strays:,} {what} have no value for {chosen.by!r}. "
                f"They go to {where}the first site."
            )
        if chosen.sites and placement.sites < chosen.sites:
            log.warning(
                f"Cut by {chosen.by!r}, the data fills {placement.sites} of the {chosen.sites} "
                "sites. The others would be empty, and are not written."
            )
        return _write_sites(whole, placement, folder)


def _write_sites(data: DataSet, placement: Assignment, folder: Path) -> dict[str, SiteSummary]:
    names = site_names("site", placement.sites)
    cells, description = dict(data.cells), dict(data.description)
    if "edges" in cells:
        for end, account, holders in (
            ("source", data.source, placement.payer),
            ("target", data.target, placement.payee),
        ):
            column = unused_name(cells["edges"].column_names, f"{end}_site")
            empty = data.per_row("edges", account == NO_ONE)
            holder = pa.array(data.per_row("edges", holders), mask=empty)
            cells["edges"] = cells["edges"].append_column(column, pa.array(names).take(holder))
            description["edges"] = description["edges"] | {f"{end}-site": column}

    summaries = {}
    for site, name in enumerate(names):
        transfers = (placement.payer == site) | (placement.payee == site)
        accounts = _own_accounts(data, placement, site)
        held = {"nodes": accounts[data.account], "edges": transfers}
        tables = {kind: cells[kind].filter(data.per_row(kind, held[kind])) for kind in cells}
        write_site(folder, description | {"name": name}, tables)
        labels = data.ledger.rows.labels
        assert labels is not None
        labels = labels[held[data.ledger.labelled]]
        summaries[name] = SiteSummary(
            nodes=int(accounts.sum()),
            transfers=int(transfers.sum()),
            crossing=int((transfers & (placement.payer != placement.payee)).sum()),
            labelled=int((~np.isnan(labels)).any(axis=1).sum()),
            positives=int((labels == 1).any(axis=1).sum()),
        )
    return summaries


def _own_accounts(data: DataSet, placement: Assignment, site: int) -> NDArray[np.bool_]:
    """Where transfers are dealt, a site has its own copy of each account that they name."""
    if placement.owner is not None:
        return placement.owner == site
    here = placement.payer == site
    return np.isin(np.arange(len(data.ids)), [data.source[here], data.target[here]])
