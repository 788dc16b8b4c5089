"""Which site holds each end of each transfer, and each account, under a spec's `by`."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fedgat_app.arrays import NO_ONE, Index, spread
from fedgat_app.data.read.files import natural_order
from fedgat_app.data.read.text import distinct, fold
from fedgat_app.data.spec import Kind
from fedgat_app.data.toml_section import suggestion
from fedgat_app.datasets import partition_methods
from fedgat_app.datasets.dataset import DataSet
from fedgat_app.datasets.partition_spec import MAX_SITES, METHODS, PartitionSpec
from fedgat_app.errors import FedGATError

FIRST_SITE = 0  # takes what has no other


@dataclass(frozen=True)
class Assignment:
    """The sites of a data set's accounts and transfers.

    Sites count from 0, with no gaps. Transfers are in the ledger's order.
    """

    sites: int
    payer: Index  # the site that holds each transfer's source; an empty end follows the other
    payee: Index
    owner: Index | None  # of each account; None where `by` divides transfers, not accounts
    unassigned: int  # accounts or transfers that have no value for `by`


def assign_sites(data: DataSet, spec: PartitionSpec) -> Assignment:
    """Give every account and transfer a site. Sites that would be empty are left out."""
    kind, site = _choose_sites(data, spec)
    unassigned = int(np.count_nonzero(site == NO_ONE))
    if kind == "edges":
        used, site = np.unique(np.where(site == NO_ONE, FIRST_SITE, site), return_inverse=True)
        return Assignment(
            sites=len(used), payer=site, payee=site, owner=None, unassigned=unassigned
        )
    owner = _fill_unassigned(data, site)
    if data.ledger.labelled == "nodes":
        used = np.unique(owner[data.account[data.ledger.listed]])
    else:
        used = np.unique(np.concatenate(_sites_of_ends(data, owner)))
    # A site needs rows of the labelled kind. The first site takes the accounts of one without.
    owner = np.where(np.isin(owner, used), np.searchsorted(used, owner), FIRST_SITE)
    payer, payee = _sites_of_ends(data, owner)
    return Assignment(sites=len(used), payer=payer, payee=payee, owner=owner, unassigned=unassigned)


def _choose_sites(data: DataSet, spec: PartitionSpec) -> tuple[Kind, Index]:
    """The site of each account ("nodes") or transfer ("edges"); NO_ONE where `by` does not say."""
    if spec.by not in METHODS:
        return _by_column(data, spec)
    assert spec.sites
    if spec.by == "time":
        return data.ledger.labelled, _by_time(data, spec.sites)
    graph = _account_graph(data)
    site = np.empty(len(data.ids), np.int64)
    cut = partition_methods.GRAPH_CUTS[spec.by]
    for part in _separate_splits(data, graph):
        site[part] = cut(graph[part][:, part], spec.sites, spec.seed)
    return "nodes", site


def _by_column(data: DataSet, spec: PartitionSpec) -> tuple[Kind, Index]:
    """As `_choose_sites`, where `by` is a column: rows with one value stay together."""
    ledger = data.ledger
    kind, group = _column_ranks(data, spec)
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
    if kind == "nodes" and ledger.labelled == "edges":  # balance the transfers, not the accounts
        ends = np.concatenate([data.source, data.target])
        weight = np.bincount(ends[ends != NO_ONE], minlength=len(group)).astype(np.float64)
    site = np.full(len(group), NO_ONE)
    site[known] = partition_methods.by_group(group[known], weight[known], sites)
    return kind, site


def _column_ranks(data: DataSet, spec: PartitionSpec) -> tuple[Kind, Index]:
    """Each account's or transfer's rank among the values of the column `by`."""
    ledger, by = data.ledger, fold(spec.by)
    bank_columns = [ledger.columns.get(f"edges.{end}-site", "") for end in ("source", "target")]
    if by in map(fold, bank_columns):
        return "nodes", _bank_ranks(data)
    for kind, cells in data.cells.items():
        column = next((name for name in cells.column_names if fold(name) == by), None)
        if column is None:
            continue
        if kind == "edges" and ledger.labelled == "nodes":
            raise FedGATError(
                f"{spec.site.origin}: accounts are labelled, so `by` must be a column of [nodes], "
                f"or the `source-site` column. {column!r} is in [edges]."
            )
        row = ledger.table(kind).row
        assert row is not None
        group = spread(_natural_ranks(cells[column]), row, NO_ONE)
        if kind == "nodes":
            group = data.per_account(group, NO_ONE)
        return kind, group
    choices = chain(METHODS, *(cells.column_names for cells in data.cells.values()))
    raise FedGATError(
        f"`by` is {spec.by!r}, which is neither a column nor a method. "
        + suggestion(spec.by, choices)
    )


def _bank_ranks(data: DataSet) -> Index:
    """The rank of the bank that holds each account; NO_ONE for one that no transfer names."""
    ledger = data.ledger
    bank_of_node = _natural_ranks(pa.array(ledger.holder.values))[ledger.holder.codes]
    ends = np.concatenate([ledger.source, ledger.target])
    ends = ends[ends != NO_ONE]
    bank = np.full(len(data.ids), NO_ONE)
    bank[data.account[ends]] = bank_of_node[ends]
    return bank


def _natural_ranks(column: pa.Array | pa.ChunkedArray) -> Index:
    """Ranks that put 2 before 10, and in which letter case makes no difference."""
    codes, values = distinct(column)
    written = [value.casefold() for value in values.to_pylist()]
    rank = {value: number for number, value in enumerate(sorted(set(written), key=natural_order))}
    return spread(np.array([rank[value] for value in written], np.int64), codes, NO_ONE)


def _by_time(data: DataSet, sites: int) -> Index:
    """The site of each labelled account or transfer, by period; NO_ONE where it has no time."""
    ledger = data.ledger
    time = _account_times(data) if ledger.labelled == "nodes" else ledger.edges.time_or_blank()
    known = ~np.isnan(time)
    if not known.any():
        raise FedGATError('by = "time" needs a `time` column, with values, in the spec.')
    site = np.full(len(time), NO_ONE)
    site[known] = partition_methods.by_time(time[known], sites)
    return site


def _account_times(data: DataSet) -> NDArray[np.float64]:
    """Each account's own time, or else that of its first transfer, or else NaN."""
    transfer_time = data.ledger.edges.time_or_blank()
    first_transfer = np.full(len(data.ids), np.nan)
    for end in (data.source, data.target):
        filled = end != NO_ONE
        np.fmin.at(first_transfer, end[filled], transfer_time[filled])
    own = data.per_account(data.ledger.nodes.time_or_blank(), np.nan)
    return np.where(np.isnan(own), first_transfer, own)


def _account_graph(data: DataSet) -> csr_array:
    """The accounts' graph: undirected, and weighted by the number of transfers.

    A link's rows form a path, not a clique.
    """
    pairs = [np.stack([data.source, data.target])]
    for groups in data.ledger.links.values():
        group = data.per_account(groups, NO_ONE)
        order = np.argsort(group, kind="stable")
        order = order[group[order] != NO_ONE]
        same_group = np.diff(group[order]) == 0
        pairs.append(np.stack([order[:-1], order[1:]])[:, same_group])
    ends = np.concatenate(pairs, axis=1)
    joins_two_accounts = (ends != NO_ONE).all(axis=0) & (ends[0] != ends[1])
    ends = ends[:, joins_two_accounts]
    ends = np.concatenate([ends, ends[::-1]], axis=1)  # each edge both ways
    weights = np.ones(ends.shape[1], np.int64)
    return csr_array((weights, tuple(ends)), shape=(len(data.ids), len(data.ids)))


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


def _fill_unassigned(data: DataSet, site: Index) -> Index:
    """Each account's site. One that has none joins a counterparty's, or else the first site."""
    fallback = np.full(len(site), FIRST_SITE)
    for end, other in ((data.source, data.target), (data.target, data.source)):
        filled = end != NO_ONE
        # Of several, the highest: then the order of the transfers has no say.
        np.maximum.at(fallback, end[filled], spread(site, other[filled], NO_ONE))
    return np.where(site == NO_ONE, fallback, site)


def _sites_of_ends(data: DataSet, owner: Index) -> tuple[Index, Index]:
    """The site of each transfer's source, and of its target. An empty end follows the other."""
    payer, payee = spread(owner, data.source, NO_ONE), spread(owner, data.target, NO_ONE)
    payer = np.where(payer == NO_ONE, payee, payer)
    payer[payer == NO_ONE] = FIRST_SITE  # both ends are empty
    return payer, np.where(payee == NO_ONE, payer, payee)
