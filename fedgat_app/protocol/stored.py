"""The files of a run: JSON with a format version, and safetensors. Never pickle."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import nn

from fedgat_app.config import Config
from fedgat_app.data.encoding import Coding, Encoding
from fedgat_app.data.splits import Periods
from fedgat_app.errors import FedGATError
from fedgat_app.protocol.messages import Frame

FORMAT = 1
MODEL_FILE, WEIGHTS_FILE, METRICS_FILE = "model.json", "model.safetensors", "metrics.json"


def write_json(path: Path, document: dict[str, Any], indent: int | None = 1) -> None:
    text = json.dumps({"format": FORMAT} | document, indent=indent, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame this file for whatever goes wrong in making sense of it."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise FedGATError(f"{path} is missing or damaged: {cause}") from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        document = json.loads(path.read_bytes())
        written_as = document["format"]
    if written_as != FORMAT:
        raise FedGATError(f"{path} has format {written_as}, from a later release. Upgrade fedgat.")
    return document


def save_weights(folder: Path, network: nn.Module) -> None:
    tensors = {name: value.cpu().clone() for name, value in network.state_dict().items()}
    data = safetensors.torch.save(tensors, {"format": str(FORMAT)})
    (folder / WEIGHTS_FILE).write_bytes(data)


def load_weights(folder: Path, network: nn.Module) -> None:
    try:
        network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_FILE))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise FedGATError(f"{folder / WEIGHTS_FILE} is missing or damaged: {error}") from error


def site_model(run: Path, site: str) -> tuple[Frame, Encoding]:
    """How a site of a finished run read its books."""
    if not (run / "sites").is_dir():
        raise FedGATError(f"{run} is not a finished run: it is what `fedgat train --out` writes.")
    if not (run / "sites" / site).is_dir():
        trained = ", ".join(sorted(path.name for path in (run / "sites").iterdir()))
        raise FedGATError(f"{run} has no model for the site {site}, only for {trained}.")
    with reading(path := run / "sites" / site / MODEL_FILE):
        document = read_json(path)
        return frame_from(document["frame"]), encoding_from(document["encoding"])


def frame_from(document: dict[str, Any]) -> Frame:
    config, periods = Config.from_settings(document["config"]), Periods(**document["periods"])
    return replace(Frame(**document), config=config, periods=periods)


def encoding_from(document: dict[str, Any]) -> Encoding:
    codings: dict[str, Any] = {
        table: Coding(**document[table]) for table in ("nodes", "edges", "context")
    }
    return Encoding(**document | codings)
