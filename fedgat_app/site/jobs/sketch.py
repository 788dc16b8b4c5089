"""Walk sketches across the boundary: an exchange of seeds, then two for each block of columns."""

from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedgat_app.arrays import Matrix
from fedgat_app.features import walks
from fedgat_app.hashing import seed_of
from fedgat_app.protocol.requests import Sketch
from fedgat_app.site.context import Workspace
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory


def sketch(work: Workspace, job: Sketch, kept: TrainingMemory) -> Exchanging[Outcome]:
    ledger, border = work.ledger, work.border(job.period)
    begun, blocks = f"walks-{job.period}-", work.frame.sketch_blocks

    def swap(*arrays: NDArray[np.generic]) -> Exchanging[None]:
        if border.exports:
            mail = yield {
                site: [_narrowed(array.take(nodes, axis=0)) for array in arrays]
                for site, nodes in border.exports.items()
            }
            for site, nodes in border.imports.items():
                for array, received in zip(arrays, mail[site], strict=True):
                    array[nodes] = received

    if job.block == 0:
        exists = work.transfers(job.period)
        pays = walks.who_pays_whom(ledger.source[exists], ledger.target[exists], len(ledger.nodes))
        seeds = account_seeds(work)
        seeds[walks.is_hub(pays)] = walks.HUB
        yield from swap(seeds)
        work.store.put(f"{begun}steps", (seeds, walks.Steps.among(pays, seeds != walks.HUB)))
    steps: walks.Steps
    seeds, steps = work.store.get(f"{begun}steps")
    r = walks.vectors_of(seeds, job.block, work.frame.sketch_block)
    found = yield from walks.sketch(steps, r, ledger.owned, swap)

    totals: dict[str, Any] = work.store.get(f"{begun}{job.block}-sum") if job.block else {}
    totals = {name: totals.get(name, 0) + values / blocks for name, values in found.items()}
    if job.block + 1 < blocks:
        work.store.put(f"{begun}{job.block + 1}-sum", totals)
        work.store.forget(f"{begun}{job.block}-sum")
    else:
        work.store.put(f"sketch-{job.period}", totals)
        work.store.forget(begun)
    return Outcome()


def account_seeds(work: Workspace) -> NDArray[np.uint64]:
    """AES as a keyed function of each account, so that one seed says nothing of another."""
    ledger = work.ledger
    holders = np.array([seed_of(name) for name in ledger.holder.values], np.uint64)
    blocks = np.stack([ledger.nodes.keys, holders[ledger.holder.codes]], axis=1).astype("<u8")
    cipher = Cipher(algorithms.AES(work.secret()), modes.ECB()).encryptor()
    return np.frombuffer(cipher.update(blocks.tobytes()), "<u8")[::2] | np.uint64(1)


def _narrowed(values: Matrix | NDArray[np.generic]) -> NDArray[np.generic]:
    """Sums of ±1 over at most 50² walks, in the smallest type that holds them."""
    if values.dtype != np.float32:
        return values
    return values.astype(np.int8 if np.abs(values).max(initial=0) < 128 else np.int16)
