"""Walk sketches: counts of cycles and of paths that split and rejoin, from random vectors.

Each account has a vector r of ±1. F_i sums r over the accounts that reach it in i transfers,
and B_i over those that it reaches, leaving out steps that go straight back. Different
accounts' vectors are nearly orthogonal, so ⟨F_i, B_j⟩ / k counts its closed walks of length
i + j. Every hop needs only the neighbours' last vectors, so it can cross a boundary.
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from fedgat_app.arrays import NO_ONE, Index, Matrix
from fedgat_app.features.column import Column
from fedgat_app.features.families import walk_counts as counts
from fedgat_app.hashing import scramble, seed_of

MOST_COUNTERPARTIES = 50  # walks through a busier account would drown all the others
HUB = 0  # the seed of an account that walks leave out
BYTE, WORD = 8, 64  # columns come in whole bytes of hashed words
MOST_ENTRIES, ENTRIES_AT_ONCE = 2**26, 2**23  # accounts × columns, over the whole federation


def accounts_to_sketch(owned: Sequence[int], named: Sequence[int]) -> int:
    """From each site's own accounts, and all that its books name: those have vectors too.

    Among members, a few sites name each account. An acquirer names far more than it holds.
    """
    return max(sum(owned), max(named), sum(named) // 8)


def blocks_for(size: int, accounts: int) -> tuple[int, int]:
    """How many blocks to sketch, and of how many columns: about `size` in all, if that fits."""
    most_columns = max(MOST_ENTRIES // max(accounts, 1), WORD)
    count = min(math.ceil(size / BYTE), most_columns // BYTE)  # in bytes
    if not count:
        return 0, 0
    blocks = 1  # a power of two, so that the usual sizes divide evenly whatever the accounts
    while 2 * blocks <= count and count * BYTE * accounts > blocks * ENTRIES_AT_ONCE:
        blocks *= 2
    return blocks, BYTE * (count // blocks)


def who_pays_whom(source: Index, target: Index, count: int) -> sp.csr_array:
    """Parallel transfers count once; self-transfers and empty ends do not count."""
    real = (source != NO_ONE) & (target != NO_ONE) & (source != target)
    ones = np.ones(np.count_nonzero(real), bool)
    return sp.csr_array((ones, (source[real], target[real])), (count, count))


def is_hub(pays: sp.csr_array) -> NDArray[np.bool_]:
    return np.diff((pays + pays.T).indptr) > MOST_COUNTERPARTIES


def vectors_of(seeds: NDArray[np.uint64], block: int, columns: int) -> Matrix:
    """[accounts, 1 + columns]. The first column is all ones, so that it counts the walks."""
    first, skipped = divmod(block * columns, WORD)
    count = math.ceil((skipped + columns) / WORD)
    words = np.stack([scramble(seeds, seed_of(first + word)) for word in range(count)], axis=1)
    octets = words.astype("<u8").view(np.uint8)[:, skipped // BYTE :][:, : columns // BYTE]
    bits = np.unpackbits(octets, axis=1)
    vectors = np.ones((len(seeds), 1 + columns), np.float32)
    vectors[:, 1:] -= 2 * bits
    vectors[seeds == HUB] = 0
    return vectors


class Steps(NamedTuple):
    """The steps that a walk may take, which are the same for every block of columns."""

    pays: sp.csr_array
    paid: sp.csr_array
    mutual: sp.csr_array

    @classmethod
    def among(cls, pays: sp.csr_array, alive: NDArray[np.bool_]) -> "Steps":
        kept = sp.diags_array(alive.astype(np.float32))
        pays = (kept @ pays.astype(np.float32) @ kept).tocsr()
        paid = pays.T.tocsr()
        return cls(paid.T.tocsr(), paid, pays.multiply(paid).tocsr())


def sketch(
    steps: Steps, r: Matrix, owned: int, swap: Callable[[Matrix, Matrix], Generator[Any, Any, None]]
) -> Generator[Any, Any, dict[Column, Matrix]]:
    """Estimates for the first `owned` accounts.

    `swap` overwrites the remote rows of each hop's vectors with their owners'.
    """
    pays, paid, mutual = steps
    returns = np.diff(mutual.indptr).astype(np.float32)[:, None]

    forward1, backward1 = paid @ r, pays @ r
    yield from swap(forward1, backward1)
    forward2, backward2 = paid @ forward1, pays @ backward1
    returning = np.flatnonzero(returns)
    for vectors in (forward2, backward2):
        vectors[returning] -= returns[returning] * r[returning]
    yield from swap(forward2, backward2)

    pays, paid, returns = pays[:owned], paid[:owned], returns[:owned]
    of_mutual = mutual[:owned] @ r
    forward3 = paid @ forward2 - (returns * forward1[:owned] - of_mutual)
    backward3 = pays @ backward2 - (returns * backward1[:owned] - of_mutual)
    forward = [r[:owned], forward1[:owned], forward2[:owned], forward3]
    backward = [r[:owned], backward1[:owned], backward2[:owned], backward3]
    co_paid = paid @ backward1 - forward[1][:, :1] * r[:owned]
    co_paying = pays @ forward1 - backward[1][:, :1] * r[:owned]

    def overlap(a: Matrix, b: Matrix) -> Matrix:
        return np.einsum("ij,ij->i", a[:, 1:], b[:, 1:]) / (r.shape[1] - 1)

    found: dict[Column, Matrix] = {}
    for length in counts.CYCLE_LENGTHS:
        ways = {i: overlap(forward[i], backward[length - i]) for i in counts.ways_to_count(length)}
        found[counts.cycles(length)] = np.mean([*ways.values()], axis=0)
        if len(ways) > 1:
            found |= {counts.cycles_counted(length, i): way for i, way in ways.items()}
    for column, walks in (
        (counts.REJOIN_HERE, forward[2]),
        (counts.SPLIT_HERE, backward[2]),
        (counts.PAYERS_IN_COMMON, co_paid),
        (counts.PAYEES_IN_COMMON, co_paying),
    ):
        found[column] = np.divide(overlap(walks, walks) - walks[:, 0], 2)  # pairs that end alike
    for hops in counts.CHAIN_LENGTHS:
        found[counts.chains(hops, "in")] = forward[hops][:, 0]
        found[counts.chains(hops, "out")] = backward[hops][:, 0]
    is_walked = r[:owned, 0] > 0  # a hub is not
    return {column: np.where(is_walked, values, np.nan) for column, values in found.items()}
