"""Walk sketches across the boundary: an exchange of seeds, then two for each block of columns."""

from functools import partial

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedgat_app.arrays import Matrix
from fedgat_app.errors import FedGATError
from fedgat_app.features import walks
from fedgat_app.features.builder import SKETCHES
from fedgat_app.features.column import Derived
from fedgat_app.hashing import seed_of
from fedgat_app.protocol.mail import SketchHop, SketchSeeds
from fedgat_app.protocol.requests import Sketch
from fedgat_app.site.context import SiteContext
from fedgat_app.site.exchange.boundary import PeriodBoundary
from fedgat_app.site.job import Exchanging, Outcome, TrainingMemory
from fedgat_app.site.sketch_key import simulated_sketch_key
from fedgat_app.storage.store import Key, Lifetime

Seeds = NDArray[np.uint64]
_STEPS = Key[tuple[Seeds, walks.Steps]]("steps", Lifetime.SKETCHING)
_SO_FAR = Key[Derived]("blocks-so-far", Lifetime.SKETCHING)


def sketch(site: SiteContext, job: Sketch, memory: TrainingMemory) -> Exchanging[Outcome]:
    ledger, boundary, store = site.ledger, site.boundary_in(job.period), site.store
    if job.block == 0:
        exists = site.features.transfers(job.period)
        pays = walks.who_pays_whom(ledger.source[exists], ledger.target[exists], len(ledger.nodes))
        seeds = account_seeds(site)
        seeds[walks.is_hub(pays)] = walks.HUB
        yield from _swap_seeds(boundary, seeds)
        seeds, steps = store.get(
            _STEPS, lambda: (seeds, walks.Steps.among(pays, seeds != walks.HUB))
        )
    else:
        seeds, steps = store.get(_STEPS)
    vectors = walks.vectors_of(seeds, job.block, site.plan.sketch_block)
    found = yield from walks.sketch(steps, vectors, ledger.owned, partial(_swap_hop, boundary))

    blocks = site.plan.sketch_blocks
    earlier = store.get(_SO_FAR) if job.block else {}
    mean = {column: earlier.get(column, 0) + values / blocks for column, values in found.items()}
    if job.block + 1 < blocks:
        store.put(_SO_FAR, mean)
    else:
        store.put(SKETCHES.of(job.period), mean)
        store.forget(Lifetime.SKETCHING)
    return Outcome()


def account_seeds(site: SiteContext) -> Seeds:
    """AES as a keyed function of each account, so that one seed says nothing of another."""
    if site.deployed and not site.sketch_key:
        raise FedGATError("A deployed site needs a sketch key of its own.")
    key = site.sketch_key or simulated_sketch_key(site.config.seed, site.spec.name)
    ledger = site.ledger
    holders = np.array([seed_of(name) for name in ledger.holder.values], np.uint64)
    blocks = np.stack([ledger.nodes.keys, holders[ledger.holder.codes]], axis=1).astype("<u8")
    cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    return np.frombuffer(cipher.update(blocks.tobytes()), "<u8")[::2] | np.uint64(1)  # never HUB


def _swap_seeds(boundary: PeriodBoundary, seeds: Seeds) -> Exchanging[None]:
    """Overwrite the partners' accounts' seeds with their owners'."""
    if not boundary.exports:
        return
    mail = yield {partner: SketchSeeds(seeds[own]) for partner, own in boundary.exports.items()}
    for partner, nodes in boundary.imports.items():
        seeds[nodes] = mail[partner].seeds


def _swap_hop(boundary: PeriodBoundary, of_payers: Matrix, of_payees: Matrix) -> Exchanging[None]:
    """Overwrite the partners' accounts' sums with their owners'."""
    if not boundary.exports:
        return
    mail = yield {
        partner: SketchHop(_narrowed(of_payers.take(own, 0)), _narrowed(of_payees.take(own, 0)))
        for partner, own in boundary.exports.items()
    }
    for partner, nodes in boundary.imports.items():
        of_payers[nodes], of_payees[nodes] = mail[partner].of_payers, mail[partner].of_payees


def _narrowed(sums: Matrix) -> NDArray[np.signedinteger]:
    """Sums of ±1 over at most 50² walks, in the smallest type that holds them."""
    return sums.astype(np.int8 if np.abs(sums).max(initial=0) < 128 else np.int16)
