"""The key behind a site's sketch vectors: a secret at a bank, and none in a simulation."""

import hashlib
from pathlib import Path

from fedgat_app.errors import FedGATError
from fedgat_app.storage.key_files import write_secret

KEY_FILE = "sketch.key"  # only a deployed bank's run has one


def simulated_sketch_key(seed: int, site: str) -> bytes:
    """From the seed, so that simulations repeat."""
    return hashlib.sha256(f"{seed} {site}".encode()).digest()


def keep_with_model(run: Path, sketch_key: bytes) -> None:
    """A bank's model needs its key, since its sketches must be drawn the same way again."""
    write_secret(run / KEY_FILE, sketch_key)


def offline_sketch_key(run: Path, partners: list[str]) -> bytes | None:
    """For `fedgat score` on a bank's own run; None for a simulation's.

    Refuses a deployed model that needs other banks.
    """
    if not (run / KEY_FILE).exists():
        return None
    if partners:
        raise FedGATError(
            f"{run} was trained with exchange, so its scores depend on today's books at "
            f"{', '.join(partners)}. Ask the coordinator to run `fedgat coordinator score`."
        )
    return (run / KEY_FILE).read_bytes()
