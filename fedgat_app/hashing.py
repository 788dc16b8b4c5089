"""Seeds and hashes that are the same in every process and every release."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def seed_of(*parts: object) -> int:
    """A 63-bit seed for a place in the run, such as (seed, site, round, step, stage)."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def scramble(keys: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]:
    """A different, evenly spread hash of each key for each seed (SplitMix64's finaliser)."""
    mixed = keys ^ np.uint64(seed)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def uniform(keys: NDArray[np.uint64], seed: int) -> NDArray[np.float64]:
    """A draw from [0, 1) for each key: the top 53 bits of its hash, which a float holds exactly."""
    return (scramble(keys, seed) >> np.uint64(11)) / 2.0**53
