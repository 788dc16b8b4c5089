"""The site's record of every byte that it sends, and a summary of that record."""

import hashlib
import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from fedgat_app.errors import FedGATError
from fedgat_app.protocol.messages import Reply
from fedgat_app.protocol.wire import pack

EGRESS_FILE = "egress.jsonl"
COORDINATOR = "coordinator"
FORMAT = 1


def record(folder: Path, kind: str, reply: Reply) -> bytes:
    """Pack a reply, and log its parts before it leaves. Their sizes add up to the whole."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")

    def entry(part: str, to: str, shape: object, data: Any, protection: str) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "time": time,
            "kind": f"{kind}.{part}",
            "to": to,
            "shape": shape,
            "bytes": memoryview(data).nbytes,
            "sha256": hashlib.sha256(data).hexdigest(),
            "protection": protection,
        }

    summed = "masked" if reply.masked else "clear"
    entries = [
        entry(name, COORDINATOR, values.shape, np.ascontiguousarray(values), summed)
        for name, values in reply.sum.items()
    ]
    mail = "mail" if reply.waiting else "mask-seed"
    entries += [entry(mail, site, [len(data)], data, "sealed") for site, data in reply.to.items()]
    packed = pack(reply)
    # The rest is the clear part and the framing. Its hash is of the whole reply.
    rest = entry("error" if reply.error else "clear", COORDINATOR, None, packed, "clear")
    rest["bytes"] -= sum(part["bytes"] for part in entries)
    with (folder / EGRESS_FILE).open("a", encoding="utf-8") as log:
        log.write("".join(json.dumps(part) + "\n" for part in [*entries, rest]))
    return packed


def summarise(path: Path) -> tuple[list[list[Any]], list[str]]:
    """Rows of (protection, to, kind, messages, bytes), and remarks."""
    messages, sizes = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    times, unreadable = [], []
    with path.open("rb") as log:
        for number, line in enumerate(log, 1):
            try:
                entry = json.loads(line)
                to = COORDINATOR if entry["to"] == COORDINATOR else f"site {entry['to']}"
                key, size, time = (
                    (entry["protection"], to, entry["kind"]),
                    entry["bytes"],
                    entry["time"],
                )
            except (ValueError, KeyError, TypeError):
                unreadable.append(str(number))  # a crash can cut a line short
                continue
            if entry.get("format") != FORMAT:
                raise FedGATError(f"{path} is from a later release. Upgrade fedgat.")
            messages[key] += 1
            sizes[key] += size
            times.append(time)
    totals = Counter[str]()
    for (protection, *_), size in sizes.items():
        totals[protection] += size
    remarks = [f"From {min(times)} to {max(times)}."] if times else []
    remarks.append(", ".join(f"{totals[p]:,} bytes {p}" for p in ("masked", "sealed", "clear")))
    if unreadable:
        remarks.append(f"Lines that could not be read: {', '.join(unreadable[:20])}.")
    return [[*key, messages[key], sizes[key]] for key in sorted(messages)], remarks
