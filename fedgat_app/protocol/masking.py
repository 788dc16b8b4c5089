"""Secure aggregation: the double masking of Bonawitz et al. (2017), for a few known sites.

Site u uploads, modulo 2⁶⁴,

    y_u = x_u + PRG(b_u) + Σ_{v > u} PRG(s_uv) - Σ_{v < u} PRG(s_uv)

The pairwise masks cancel in the sum of all uploads. The seed b_u goes sealed to every peer, and
a site reveals the seeds only when it holds all of them, which shows that every upload is in.
No s_uv is ever revealed, so there is nothing to secret-share: after a drop, the survivors form
a new session and upload again. docs/privacy.md compares this with the paper step by step.
"""

import os
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from fedgat_app.errors import Refusal
from fedgat_app.protocol.sealing import KEY_BYTES, Session, derive
from fedgat_app.protocol.sums import Fixed

CHUNK = 2**14  # words of keystream at a time, which stay in the processor's cache


def mask(session: Session, serial: int, plain: Fixed) -> tuple[Fixed, bytes, dict[str, bytes]]:
    """The upload, its self-mask's seed, and that seed sealed for each peer.

    The caller must never use one `serial` twice in a session.
    """
    seed = os.urandom(KEY_BYTES)
    upload = _copy(plain)
    _apply(np.add, seed, upload)
    for peer, secret in session.secrets.items():
        operation = np.add if peer > session.site else np.subtract
        _apply(operation, derive(secret, "mask", serial), upload)
    sealed = {peer: session.seal(peer, ["seed", serial], seed) for peer in session.secrets}
    return upload, seed, sealed


def reveal(session: Session, serial: int, own: bytes, sealed: dict[str, bytes]) -> dict[str, bytes]:
    """Every site's seed for one sum, or a refusal if any upload is missing."""
    if missing := sorted(session.secrets.keys() - sealed.keys()):
        raise Refusal(f"it reveals no mask without an upload from {', '.join(missing)}.")
    seeds = {peer: session.open(peer, ["seed", serial], sealed[peer]) for peer in session.secrets}
    return seeds | {session.site: own}


def unmask(total: Fixed, seeds: Iterable[bytes]) -> Fixed:
    """The plain sum, from the sum of all uploads."""
    plain = _copy(total)
    for seed in seeds:
        _apply(np.subtract, seed, plain)
    return plain


def _copy(parts: Fixed) -> Fixed:
    """As row-major arrays. Flattening anything else gives a copy, which would take the mask."""
    return {name: np.array(values, order="C") for name, values in parts.items()}


def _apply(operation: np.ufunc, seed: bytes, parts: Fixed) -> None:
    """Add or subtract one ChaCha20 keystream, in place. A seed makes one stream, so no nonce."""
    stream = Cipher(algorithms.ChaCha20(seed, bytes(16)), mode=None).encryptor()
    zeros, buffer = memoryview(bytes(8 * CHUNK)), bytearray(8 * CHUNK)
    words = np.frombuffer(buffer, "<i8")
    for name in sorted(parts):
        values = parts[name].reshape(-1)
        for start in range(0, len(values), CHUNK):
            chunk = values[start : start + CHUNK]
            stream.update_into(zeros[: chunk.nbytes], buffer)
            operation(chunk, words[: len(chunk)], out=chunk)
