"""The files of a run: JSON with a format version, and safetensors. Never pickle."""

import filecmp
import math
import statistics
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import nn

from fedgat_app.config import Config
from fedgat_app.data.overlap import EarlierSplit
from fedgat_app.data.plan import RunPlan
from fedgat_app.data.splits import Periods
from fedgat_app.errors import FedGATError
from fedgat_app.features.encoding import Coding, Encoding
from fedgat_app.features.named import COMPARED
from fedgat_app.storage.documents import (
    METRICS_FILE,
    RUN_FORMAT,
    checksum_of,
    digest_of,
    read_json,
    reading,
    write_json,
)

MODEL_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
HEAD_FILE = "head.json"


@dataclass(frozen=True)
class SiteModel:
    """What a site's model.json says."""

    format: int
    plan: RunPlan
    encoding: Encoding
    books: dict[str, list[str]]  # what the site's books held: see `site/stored_model.py`

    @property
    def labelled(self) -> str:
        return self.books["labels on"][0]


def write_model(folder: Path, document: dict[str, Any], files: list[str]) -> None:
    """Write model.json, with checksums of itself and of the `files` beside it."""
    document = document | {"files": {name: checksum_of(folder / name) for name in files}}
    write_json(folder / MODEL_FILE, document | {"checksum": digest_of(document)})


def read_model(folder: Path) -> dict[str, Any]:
    """model.json, once it and its files are found to be as they were written."""
    document = read_json(path := folder / MODEL_FILE)
    if document["format"] == 1:  # it has no checksums
        return document
    with reading(path):
        content = {key: document[key] for key in document.keys() - {"format", "checksum"}}
        if digest_of(content) != document["checksum"]:
            raise ValueError("it has changed since it was written")
    for name, checksum in document["files"].items():
        if checksum_of(folder / name) != checksum:
            raise _foreign(folder / name)
    return document


def _foreign(path: Path) -> FedGATError:
    return FedGATError(f"{path} is damaged, or belongs to another run or site. Restore it.")


def save_weights(folder: Path, network: nn.Module) -> None:
    tensors = {name: value.cpu().clone() for name, value in network.state_dict().items()}
    data = safetensors.torch.save(tensors, {"format": str(RUN_FORMAT)})
    (folder / WEIGHTS_FILE).write_bytes(data)


def load_weights(folder: Path, network: nn.Module) -> None:
    try:
        network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_FILE))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise FedGATError(f"{folder / WEIGHTS_FILE} is missing or damaged: {error}") from error


def site_model(run: Path, site: str) -> SiteModel:
    """A site's model in a finished run, once it is found to belong to that site and run."""
    if not (run / "sites").is_dir():
        raise FedGATError(f"{run} is not a finished run: it is what `fedgat train --out` writes.")
    if not (run / "sites" / site).is_dir():
        trained = ", ".join(sorted(path.name for path in (run / "sites").iterdir()))
        raise FedGATError(f"{run} has no model for the site {site}, only for {trained}.")
    document = read_model(home := run / "sites" / site)
    with reading(home / MODEL_FILE):
        if document["format"] == 1:
            _check_format_1(run, home)
        else:
            # A bank's own run has neither file, and one under `strategy=local` has no model.
            beside = (path for path in (run / MODEL_FILE, run / METRICS_FILE) if path.exists())
            shared = next(map(read_json, beside), document)
            if (document["site"], document["run"]) != (site, shared.get("run")):
                raise _foreign(home)
        return _site_model_from(document)


def read_site_model(home: Path) -> SiteModel:
    """From a site's folder of a run, without a look at the rest of that run."""
    document = read_model(home)
    with reading(home / MODEL_FILE):
        return _site_model_from(document)


def _site_model_from(document: dict[str, Any]) -> SiteModel:
    plan, books = plan_from(document["frame"]), document["books"]
    if plan.compared is None:  # format 1 took the first of the features that it lists
        plan = replace(plan, compared=books["the features"][:COMPARED])
    return SiteModel(document["format"], plan, encoding_from(document["encoding"]), books)


def _check_format_1(run: Path, home: Path) -> None:
    """With no checksums, compare a site's files with what else the run holds of them."""
    shared, own = run / WEIGHTS_FILE, home / WEIGHTS_FILE
    if shared.exists() and checksum_of(shared) != checksum_of(own):
        raise _foreign(own)
    with reading(path := home / HEAD_FILE):
        heads = read_json(path)["heads"]
        shares = [h["network_weight"] / (h["network_weight"] + h["tree_weight"]) for h in heads]
    if not (reported := _reported(home)):
        return
    if not math.isclose(statistics.fmean(shares), reported["network_share"]):
        raise _foreign(path)
    # Two sites grow the same trees only on the same rows, and then report the same figures.
    if not any(head["trees"] for head in heads):
        return
    for other in run.glob(f"sites/*/{HEAD_FILE}"):
        if filecmp.cmp(other, path, shallow=False):
            theirs = _reported(other.parent) or reported
            if theirs["validation"] != reported["validation"]:
                raise _foreign(path)


def _reported(home: Path) -> dict[str, Any] | None:
    """The site's entry in its own metrics.json, unless the user has removed that."""
    if not (home / METRICS_FILE).exists():
        return None
    entry = read_json(home / METRICS_FILE)["sites"].get(home.name)
    if entry is None:
        raise _foreign(home)
    return entry


def plan_document(plan: RunPlan) -> dict[str, Any]:
    return asdict(plan) | {"config": plan.config.settings()}


def plan_from(document: dict[str, Any]) -> RunPlan:
    return replace(
        RunPlan(**document),
        config=Config.from_settings(document["config"]),
        periods=Periods(**document["periods"]),
        other_periods={n: Periods(**p) for n, p in document.get("other_periods", {}).items()},
        earlier=[split_from(split) for split in document.get("earlier", [])],
    )


def split_from(document: dict[str, Any]) -> EarlierSplit:
    return replace(EarlierSplit(**document), periods=Periods(**document["periods"]))


def encoding_from(document: dict[str, Any]) -> Encoding:
    codings: dict[str, Any] = {
        table: Coding(**document[table]) for table in ("nodes", "edges", "context")
    }
    return Encoding(**document | codings)
