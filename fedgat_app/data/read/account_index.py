"""Numbering every account that a site's two tables name."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, spread
from fedgat_app.data.ledger import Category
from fedgat_app.data.read.text import distinct, ranked, release_arrow_memory, stable_hashes
from fedgat_app.data.read.typed_columns import TypedColumns

OWN_SITE = 0  # its position among the holders


@dataclass(frozen=True)
class AccountIndex:
    """Every (holder, id) that either table names, in the ledger's order."""

    ids: pa.Array
    keys: NDArray[np.uint64]  # a hash of each id
    holder: Category
    owned: int  # how many are the site's own, which come first
    row: Index  # each account's row in the node table, or NO_ONE
    source: Index  # the paying account of each row of the edge table, or NO_ONE
    target: Index


def index_accounts(site: str, nodes: TypedColumns, edges: TypedColumns) -> AccountIndex:
    """Number the accounts by (holder, id). The pair stays a pair: (1, 23) is not (12, 3)."""
    listed, transfers = len(nodes.ids), len(edges.ids)
    # Every mention of an account: the node table's ids, then the sources, then the targets.
    ends = [edges.ends[end] for end in ("source", "target") if end in edges.ends]
    mentions = [nodes.ids, *(chunk for end in ends for chunk in end.chunks)]
    id_codes, ids = ranked(pa.chunked_array(mentions, pa.string()))
    release_arrow_memory()

    # An account is one number, holder × len(ids) + id, which sorts as the pair does.
    holder_codes, holders = _holders(site, edges)
    if holder_codes.any():
        mentioned = id_codes.astype(np.int64)
        mentioned[listed:] += holder_codes * np.int64(len(ids))
        account_of_mention, found = ranked(pa.array(mentioned, mask=id_codes == NO_ONE))
        pairs = np.asarray(found)
    else:  # every account is the site's own
        account_of_mention, pairs = id_codes, np.arange(len(ids))
    holder_of, id_of = np.divmod(pairs, max(len(ids), 1))
    row = np.full(len(pairs), NO_ONE)
    row[account_of_mention[:listed]] = np.arange(listed)
    return AccountIndex(
        ids=ids.take(id_of),
        keys=stable_hashes(ids)[id_of],
        holder=_holder_category(site, holders, holder_of),
        owned=int(np.count_nonzero(holder_of == OWN_SITE)),
        row=row,
        source=account_of_mention[listed : listed + transfers].astype(np.int64),
        target=account_of_mention[listed + transfers :].astype(np.int64),
    )


def _holders(site: str, edges: TypedColumns) -> tuple[NDArray[np.int32], list[str]]:
    """Who holds each source, then each target, as an index into names that start with `site`.

    A blank is the site itself, and letter case makes no difference.
    """
    blank = pa.chunked_array([pa.nulls(len(edges.ids), pa.string())])
    columns = [edges.ends.get(role, blank) for role in ("source-site", "target-site")]
    chunks = [chunk for column in columns for chunk in column.chunks]
    codes, found = distinct(pa.chunked_array(chunks, pa.string()))
    written = found.to_pylist()
    spelling = {each.casefold(): each for each in sorted(written)}
    spelling[site.casefold()] = site
    holders = [site, *sorted(set(spelling.values()) - {site})]
    position = {holder.casefold(): number for number, holder in enumerate(holders)}
    numbers = np.array([position[each.casefold()] for each in written], np.int32)
    return spread(numbers, codes, OWN_SITE), holders


def _holder_category(site: str, holders: list[str], holder_of: Index) -> Category:
    """Each account's holder, among the sorted names of the site and of those who hold any."""
    values = sorted({site, *(holders[code] for code in np.unique(holder_of))})
    position = {value: number for number, value in enumerate(values)}
    codes = np.array([position.get(holder, NO_ONE) for holder in holders], np.int32)
    return Category(codes[holder_of], values)
