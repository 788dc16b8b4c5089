"""Walk sketches against walks counted one by one."""

import numpy as np
import pytest

from fedgat_app.features import walks
from fedgat_app.features.families import walk_counts


def estimates(source, target, r):
    steps = walks.Steps.among(walks.who_pays_whom(source, target, len(r)), r[:, 0] > 0)
    hops = walks.sketch(steps, r, len(r), swap=lambda *vectors: ())
    with pytest.raises(StopIteration) as finished:
        next(hops)
    return {column.name: values for column, values in finished.value.value.items()}


def walks_from(node, steps, following):
    """Every walk of that many steps that never goes straight back."""
    found = [(node,)]
    for _ in range(steps):
        found = [(*w, n) for w in found for n in following[w[-1]] if len(w) < 2 or n != w[-2]]
    return found


@pytest.mark.parametrize("seed", range(3))
def test_with_orthogonal_vectors_the_counts_are_exact(seed):
    count = 12
    source, target = np.random.default_rng(seed).integers(count, size=(2, 40))
    pairs = {(s, t) for s, t in zip(source, target, strict=True) if s != t}
    payees = {v: [t for s, t in pairs if s == v] for v in range(count)}
    payers = {v: [s for s, t in pairs if t == v] for v in range(count)}
    r = np.hstack([np.ones((count, 1)), np.eye(count) * count**0.5]).astype(np.float32)
    found = estimates(source, target, r)

    for v in range(count):
        for length, ins in ((4, 2), (5, 2), (5, 3), (6, 3)):
            starts = [w[-1] for w in walks_from(v, ins, payers)]
            closed = sum(starts.count(w[-1]) for w in walks_from(v, length - ins, payees))
            name = f"[cycles of {length} transfers{f': {ins} in' * (length < 6)}]"
            assert found[name][v] == pytest.approx(closed, abs=1e-3)
        mutual = len({*payers[v]} & {*payees[v]})
        assert found[walk_counts.cycles(2).reason.name][v] == pytest.approx(mutual, abs=1e-3)
        origins = np.bincount([w[-1] for w in walks_from(v, 2, payers)], minlength=1)
        rejoining = (origins * (origins - 1) // 2).sum()
        assert found["[paths that split and rejoin here]"][v] == pytest.approx(rejoining, abs=1e-3)
        shared = np.array([len({*payers[v]} & {*payers[u]}) for u in range(count) if u != v])
        assert found["[accounts with two payers in common]"][v] == pytest.approx(
            (shared * (shared - 1) // 2).sum(), abs=1e-3
        )


def test_random_vectors_tell_a_ring_from_a_chain():
    source, target = np.arange(9), np.array([1, 2, 3, 4, 0, 6, 7, 8, 9])
    r = walks.vectors_of(np.arange(1, 11, dtype=np.uint64), block=0, columns=1024)
    five = estimates(source, target, r)["[cycles of 5 transfers]"]
    np.testing.assert_allclose(five, [1] * 5 + [0] * 5, atol=0.15)


@pytest.mark.parametrize("accounts", [0, 5_000, 24_576, 70_000, 10**6, 10**7])
def test_blocks_fit_in_memory_and_scoring_the_same_books_keeps_them(accounts):
    blocks, columns = walks.blocks_for(2048, accounts)
    assert columns % 8 == 0 and 64 <= blocks * columns <= max(2**26 // max(accounts, 1), 64)
    assert columns * accounts <= 2**23 or columns == 8
    again = walks.blocks_for(blocks * columns, accounts)
    assert again[0] * again[1] == blocks * columns


@pytest.mark.parametrize("columns", [8, 24, 64, 96])
def test_the_vectors_are_the_same_however_they_are_divided(columns):
    seeds = np.arange(1, 5, dtype=np.uint64)
    blocks = [walks.vectors_of(seeds, block, columns)[:, 1:] for block in range(192 // columns)]
    assert np.array_equal(np.hstack(blocks), walks.vectors_of(seeds, 0, 192)[:, 1:])
