"""Scoring at a bank with no coordinator, by `fedgat score` on the bank's own run folder."""

from pathlib import Path

from fedgat_app.deployment.identity.enrolment import write_secret
from fedgat_app.errors import FedGATError

KEY_FILE = "sketch.key"  # only a deployed bank's run has one


def mark_deployed(run: Path, sketch_key: bytes) -> None:
    """The key goes with the model, whose sketch features must be drawn the same way again."""
    write_secret(run / KEY_FILE, sketch_key)


def offline_sketch_key(run: Path, partners: list[str]) -> bytes | None:
    """None for a simulation's run. Refuses a deployed model that needs other banks."""
    if not (run / KEY_FILE).exists():
        return None
    if partners:
        raise FedGATError(
            f"{run} was trained with exchange, so its scores depend on today's books at "
            f"{', '.join(partners)}. Ask the coordinator to run `fedgat coordinator score`."
        )
    return (run / KEY_FILE).read_bytes()
