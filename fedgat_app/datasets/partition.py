"""Cutting a data set into site folders."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedgat_app.arrays import NO_ONE, Flags
from fedgat_app.data.site_writer import site_names, write_site
from fedgat_app.data.spec import Kind
from fedgat_app.datasets.assignment import Assignment, assign_sites
from fedgat_app.datasets.dataset import DataSet, read_data_set
from fedgat_app.datasets.partition_spec import PartitionSpec, load_partition_spec
from fedgat_app.datasets.plain_cells import unused_name
from fedgat_app.storage.staged import staged

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SiteSummary:
    """What one written site holds."""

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
    """Write the site folders `out/site-01`, ..., and return a summary of each by name.

    What the user should know, such as sites left out for being empty, is logged as a warning.
    `by`, `sites` and `seed` replace the spec's `[partition]` keys, unless they are None.

    Args:
        spec: The path of a partition spec, or the name of a packaged one.
        data: The folder that holds the data set's files.
        out: The folder to create.
        by: A column, or "time", "random", "louvain" or "metis".
        sites: How many sites to fill.
        seed: For the methods that draw at random.
    """
    chosen = load_partition_spec(spec, {"by": by, "sites": sites, "seed": seed})
    with staged(out) as folder:
        whole = read_data_set(chosen.site, data)
        for note in whole.notes:
            log.warning(note)
        assignment = assign_sites(whole, chosen)
        _warn_of_gaps(assignment, chosen)
        return _write_sites(whole, assignment, folder)


def _warn_of_gaps(assignment: Assignment, spec: PartitionSpec) -> None:
    """Warn of rows that `by` gave no site, and of sites that it gave no rows."""
    if assignment.unassigned:
        if assignment.owner is None:
            what, where = "transfer(s)", "the first site"
        else:
            what, where = "account(s)", "a counterparty's site, or else the first site"
        log.warning(
            f"{assignment.unassigned:,} {what} have no value for {spec.by!r}. They go to {where}."
        )
    if spec.sites and assignment.sites < spec.sites:
        log.warning(
            f"Cut by {spec.by!r}, the data fills {assignment.sites} of the {spec.sites} "
            "sites. The others would be empty, and are not written."
        )


def _write_sites(data: DataSet, assignment: Assignment, folder: Path) -> dict[str, SiteSummary]:
    names = site_names("site", assignment.sites)
    cells, description = dict(data.cells), dict(data.description)
    if "edges" in cells:
        cells["edges"], keys = _edges_with_sites(data, assignment, names)
        description["edges"] = description["edges"] | keys

    summaries = {}
    for site, name in enumerate(names):
        transfers = (assignment.payer == site) | (assignment.payee == site)
        accounts = _own_accounts(data, assignment, site)
        held: dict[Kind, Flags] = {"nodes": accounts[data.account], "edges": transfers}
        tables = {kind: cells[kind].filter(data.per_row(kind, held[kind])) for kind in cells}
        write_site(folder, description | {"name": name}, tables)
        labels = data.ledger.rows.labels
        assert labels is not None
        labels = labels[held[data.ledger.labelled]]
        summaries[name] = SiteSummary(
            nodes=int(accounts.sum()),
            transfers=int(transfers.sum()),
            crossing=int((transfers & (assignment.payer != assignment.payee)).sum()),
            labelled=int((~np.isnan(labels)).any(axis=1).sum()),
            positives=int((labels == 1).any(axis=1).sum()),
        )
    return summaries


def _edges_with_sites(
    data: DataSet, assignment: Assignment, names: list[str]
) -> tuple[pa.Table, dict[str, str]]:
    """The transfers with a column for each end's site, and the site.toml keys that name those."""
    edges = data.cells["edges"]
    keys = {}
    for end, account, sites in (
        ("source", data.source, assignment.payer),
        ("target", data.target, assignment.payee),
    ):
        column = unused_name(edges.column_names, f"{end}_site")
        empty = data.per_row("edges", account == NO_ONE)
        site = pa.array(data.per_row("edges", sites), mask=empty)
        edges = edges.append_column(column, pa.array(names).take(site))
        keys[f"{end}-site"] = column
    return edges, keys


def _own_accounts(data: DataSet, assignment: Assignment, site: int) -> Flags:
    """Which accounts a site holds.

    Where transfers are divided, a site has its own copy of each account that its transfers name.
    """
    if assignment.owner is not None:
        return assignment.owner == site
    here = assignment.payer == site
    return np.isin(np.arange(len(data.ids)), [data.source[here], data.target[here]])
