"""Which site holds each end of each transfer, and each account, under a spec's `by`."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from fedgat_app.arrays import NO_ONE, Index, spread
from fedgat_app.data.read.files import natural_order
from fedgat_app.data.read.text import distinct, fold
from fedgat_app.data.toml_section import suggestion
from fedgat_app.datasets import cuts
from fedgat_app.datasets.dataset import DataSet
from fedgat_app.datasets.partition_spec import MAX_SITES, METHODS, PartitionSpec
from fedgat_app.errors import FedGATError


@dataclass(frozen=True)
class Assignment:
    """Sites count from 0, with no gaps. Transfers are in the ledger's order."""

    sites: int
    payer: Index  # the site that holds each transfer's source; an empty end follows the other
    payee: Index
    owner: Index | None  # of each account; None where transfers are dealt, not accounts
    strays: int  # accounts or transfers that have no value for `by`


def place(data: DataSet, spec: PartitionSpec) -> Assignment:
    kind, site = _deal(data, spec)
    strays = int(np.count_nonzero(site == NO_ONE))
    if kind == "edges":
        used, site = np.unique(np.maximum(site, 0), return_inverse=True)
        return Assignment(len(used), site, site, None, strays)
    owner = _adopt_strays(data, site)
    if data.ledger.labelled == "nodes":
        used = np.unique(owner[data.account[data.ledger.listed]])
    else:
        used = np.unique(np.concatenate(_ends(data, owner)))
    # A site needs rows of the labelled kind. The first site takes the accounts of one without.
    owner = np.where(np.isin(owner, used), np.searchsorted(used, owner), 0)
    return Assignment(len(used), *_ends(data, owner), owner, strays)


def _deal(data: DataSet, spec: PartitionSpec) -> tuple[str, Index]:
    """The site of each account ("nodes") or transfer ("edges"); NO_ONE where `by` does not say."""
    if spec.by not in METHODS:
        return _by_column(data, spec)
    assert spec.sites
    if spec.by == "time":
        return data.ledger.labelled, _by_time(data, spec.sites)
    graph = _graph(data)
    site = np.empty(len(data.ids), np.int64)
    for part in _separate_splits(data, graph):
        site[part] = cuts.GRAPH_CUTS[spec.by](graph[part][:, part], spec.sites, spec.seed)
    return "nodes", site


def _by_column(data: DataSet, spec: PartitionSpec) -> tuple[str, Index]:
    ledger = data.ledger
    kind, group = _groups(data, spec)
    known = group != NO_ONE
    if not known.any():
        raise FedGATError(f"Column {spec.by!r}, which `by` names, is blank throughout.")
    sites = spec.sites or len(np.unique(group[known]))
    if sites > MAX_SITES:
        raise FedGATError(
            f"Column {spec.by!r} has {sites:,} values, and the limit is {MAX_SITES:,} sites. "
            "Set `sites` to group them."
        )
    weight = np.ones(len(group))
    if kind == "nodes" and ledger.labelled == "edges":
        ends = np.concatenate([data.source, data.target])
        weight = np.bincount(ends[ends != NO_ONE], minlength=len(group)).astype(np.float64)
    group[known] = cuts.by_group(group[known], weight[known], sites)
    return kind, group


def _groups(data: DataSet, spec: PartitionSpec) -> tuple[str, Index]:
    """Each account's or transfer's rank among the values of the column `by`."""
    ledger, by = data.ledger, fold(spec.by)
    if by in {fold(ledger.columns.get(f"edges.{end}-site", "")) for end in ("source", "target")}:
        bank = _natural_ranks(pa.array(ledger.holder.values))[ledger.holder.codes]
        group = np.full(len(data.ids), NO_ONE)
        ends = np.concatenate([ledger.source, ledger.target])
        ends = ends[ends != NO_ONE]
        group[data.account[ends]] = bank[ends]
        return "nodes", group
    for kind, cells in data.cells.items():
        column = next((name for name in cells.column_names if fold(name) == by), None)
        if column is None:
            continue
        if kind == "edges" and ledger.labelled == "nodes":
            raise FedGATError(
                f"{spec.site.origin}: accounts are labelled, so `by` must be a column of [nodes], "
                f"or the `source-site` column. {column!r} is in [edges]."
            )
        row = (ledger.nodes if kind == "nodes" else ledger.edges).row
        assert row is not None
        group = spread(_natural_ranks(cells[column]), row, NO_ONE)
        return kind, data.per_account(group, NO_ONE) if kind == "nodes" else group
    choices = chain(METHODS, *(cells.column_names for cells in data.cells.values()))
    raise FedGATError(
        f"`by` is {spec.by!r}, which is neither a column nor a method. "
        + suggestion(spec.by, choices)
    )


def _natural_ranks(column: pa.Array | pa.ChunkedArray) -> Index:
    """Ranks that put 2 before 10, and in which letter case makes no difference."""
    codes, values = distinct(column)
    written = [value.casefold() for value in values.to_pylist()]
    rank = {value: number for number, value in enumerate(sorted(set(written), key=natural_order))}
    return spread(np.array([rank[value] for value in written], np.int64), codes, NO_ONE)


def _by_time(data: DataSet, sites: int) -> Index:
    """An account with no time of its own takes that of its first transfer."""
    ledger = data.ledger
    time = np.full(len(ledger.edges), np.nan) if ledger.edges.time is None else ledger.edges.time
    if ledger.labelled == "nodes":
        first = np.full(len(data.ids), np.nan)
        for end in (data.source, data.target):
            np.fmin.at(first, end[end != NO_ONE], time[end != NO_ONE])
        time = first if ledger.nodes.time is None else data.per_account(ledger.nodes.time, np.nan)
        time = np.where(np.isnan(time), first, time)
    known = ~np.isnan(time)
    if not known.any():
        raise FedGATError('by = "time" needs a `time` column, with values, in the spec.')
    site = np.full(len(time), NO_ONE)
    site[known] = cuts.by_time(time[known], sites)
    return site


def _graph(data: DataSet) -> csr_array:
    """Undirected, weighted by the number of transfers. A link's rows form a path, not a clique."""
    pairs = [np.stack([data.source, data.target])]
    for groups in data.ledger.links.values():
        group = data.per_account(groups, NO_ONE)
        order = np.argsort(group, kind="stable")
        order = order[group[order] != NO_ONE]
        pairs.append(np.stack([order[:-1], order[1:]])[:, np.diff(group[order]) == 0])
    ends = np.concatenate(pairs, axis=1)
    ends = ends[:, (ends != NO_ONE).all(axis=0) & (ends[0] != ends[1])]
    ends = np.concatenate([ends, ends[::-1]], axis=1)
    return csr_array((np.ones(ends.shape[1], np.int64), tuple(ends)), shape=(len(data.ids),) * 2)


def _separate_splits(data: DataSet, graph: csr_array) -> list[Index]:
    """The accounts of each split if no edge joins two splits, or else all accounts together.

    Cut together, separate graphs would leave some sites with no training or no test rows.
    """
    if data.ledger.nodes.split is not None:
        split = data.per_account(data.ledger.nodes.split, NO_ONE)
        one, other = graph.nonzero()
        if (split[one] == split[other]).all():
            return [np.flatnonzero(split == each) for each in np.unique(split)]
    return [np.arange(len(data.ids))]


def _adopt_strays(data: DataSet, site: Index) -> Index:
    """An account with no site joins that of a counterparty, or failing that the first."""
    neighbour = np.zeros(len(site), np.int64)
    for end, other in ((data.source, data.target), (data.target, data.source)):
        np.maximum.at(neighbour, end[end != NO_ONE], spread(site, other[end != NO_ONE], NO_ONE))
    return np.where(site == NO_ONE, neighbour, site)


def _ends(data: DataSet, owner: Index) -> tuple[Index, Index]:
    payer, payee = spread(owner, data.source, NO_ONE), spread(owner, data.target, NO_ONE)
    either = np.maximum(np.maximum(payer, payee), 0)
    return np.where(payer == NO_ONE, either, payer), np.where(payee == NO_ONE, either, payee)
