"""The site's record of every byte that it sends, and a summary of that record."""

import hashlib
import json
import os
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from fedgat_app.errors import FedGATError
from fedgat_app.protocol.envelope import Reply
from fedgat_app.storage.documents import check_format

EGRESS_FILE = "egress.jsonl"
COORDINATOR = "coordinator"
FORMAT = 1


def record(folder: Path, kind: str, reply: Reply, packed: bytes) -> None:
    """Log a reply's parts before it leaves. Their sizes add up to that of `packed`."""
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
    # The rest is the clear part and the framing. Its hash is of the whole reply.
    rest = entry("error" if reply.error else "clear", COORDINATOR, None, packed, "clear")
    rest["bytes"] -= sum(part["bytes"] for part in entries)
    try:
        _append(folder, "".join(json.dumps(part) + "\n" for part in [*entries, rest]))
    except OSError as error:  # a carrier may pass this text on, so it names no path
        raise FedGATError(
            f"A site cannot write its {EGRESS_FILE} ({error.strerror}), so it sends nothing."
        ) from None


def _append(folder: Path, lines: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / EGRESS_FILE).open("a+b") as log:
        if log.tell():
            log.seek(-1, os.SEEK_END)
            if log.read(1) != b"\n":  # a crash cut the last line short: do not lose ours too
                lines = "\n" + lines
        log.write(lines.encode())


def summarise(path: Path) -> tuple[list[list[Any]], list[str]]:
    """Rows of (protection, to, kind, messages, bytes), and remarks."""
    messages, sizes = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    span: list[str] = []  # the first time and the last
    unreadable = []
    with path.open("rb") as log:
        for number, line in enumerate(log, 1):
            try:
                entry = json.loads(line)
                check_format(path, entry, FORMAT)
                protection, to, kind, time = (
                    str(entry[name]) for name in ("protection", "to", "kind", "time")
                )
                size = int(entry["bytes"])
            except (ValueError, KeyError, TypeError):
                unreadable.append(str(number))  # a crash can cut a line short
                continue
            key = (protection, f"site {to}" if protection == "sealed" else to, kind)
            messages[key] += 1
            sizes[key] += size
            span = [min([time, *span]), max([time, *span])]
    totals = Counter[str]()
    for (protection, *_), size in sizes.items():
        totals[protection] += size
    remarks = [f"From {span[0]} to {span[1]}."] if span else []
    remarks.append(", ".join(f"{totals[p]:,} bytes {p}" for p in ("masked", "sealed", "clear")))
    if unreadable:
        remarks.append(f"Lines that could not be read: {', '.join(unreadable[:20])}.")
    return [[*key, messages[key], sizes[key]] for key in sorted(messages)], remarks
