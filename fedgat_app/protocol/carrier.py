"""How packed requests and replies ride in a Flower message: one entry for each site."""

from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from fedgat_app.protocol.validation import checked

MESSAGE_TYPE = "train"
ROLL_CALL = "query"  # which sites a node hosts


def roll(sites: list[str], expected: int) -> RecordDict:
    """A node's answer to the roll call: its sites, and how many there are on all nodes."""
    return RecordDict({"roll": ConfigRecord({"sites": sites, "expected": expected})})


def read_roll(content: RecordDict) -> tuple[list[str], int]:
    record: Any = content["roll"]
    return checked(tuple[list[str], int], (record["sites"], record["expected"]))


def wrap(by_site: dict[str, bytes]) -> RecordDict:
    # Arrays, because Flower sends large ones in chunks.
    arrays = {site: Array("uint8", (len(data),), "bytes", data) for site, data in by_site.items()}
    return RecordDict({"sites": ArrayRecord(arrays)})


def unwrap(content: RecordDict) -> dict[str, bytes]:
    return {site: array.data for site, array in content.array_records["sites"].items()}
