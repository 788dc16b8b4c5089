"""Writing site folders, for the generator and the partitioner."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import tomli_w

from fedgat_app.data.read.database import connect
from fedgat_app.data.spec import SITE_FILE, Kind


def site_names(prefix: str, count: int) -> list[str]:
    """`prefix-01`, `prefix-02`, ..., padded so that alphabetical order is numerical order."""
    width = max(2, len(str(count)))
    return [f"{prefix}-{number:0{width}}" for number in range(1, count + 1)]


def write_site(parent: Path, description: dict[str, Any], tables: dict[Kind, pa.Table]) -> None:
    """Make a site's folder under `parent`: `description` as its site.toml, and its tables.

    The description names the folder, and each table's file.
    """
    folder = parent / description["name"]
    folder.mkdir()
    (folder / SITE_FILE).write_text(tomli_w.dumps(description), encoding="utf-8")
    with connect(threads=pa.cpu_count()) as database:
        for kind, table in tables.items():
            database.from_arrow(table).write_csv(str(folder / description[kind]["file"]))
