"""A site's model on its own disk: model.safetensors, model.json and head.json."""

from dataclasses import asdict, fields
from typing import Any

from fedgat_app.data.splits import Periods
from fedgat_app.detector import model_files
from fedgat_app.detector.codes import Codes, head_categories
from fedgat_app.detector.detector import Detector
from fedgat_app.detector.head import Head
from fedgat_app.detector.model_files import HEAD_FILE
from fedgat_app.detector.trees import trees_from_json, trees_to_json
from fedgat_app.errors import FedGATError
from fedgat_app.site.context import Workspace
from fedgat_app.site.learner import Learner
from fedgat_app.storage.documents import read_json, reading, write_json


def save_detector(work: Workspace, detector: Detector, run: str) -> None:
    """`run` is the run's digest."""
    work.home.mkdir(parents=True, exist_ok=True)
    model_files.save_weights(work.home, detector.learner.network)
    heads = [
        {part.name: getattr(head, part.name) for part in fields(head)}
        | {"trees": None if head.trees is None else trees_to_json(head.trees)}
        for head in detector.heads
    ]
    write_json(work.home / HEAD_FILE, {"heads": heads, "codes": detector.codes.kept}, indent=None)
    model = {
        "run": run,
        "site": work.ledger.name,
        "frame": asdict(work.frame) | {"config": work.config.settings(), "compared": work.compared},
        "encoding": asdict(work.encoding),
        "books": _books(work),
    }
    model_files.write_model(work.home, model, [model_files.WEIGHTS_FILE, HEAD_FILE])


def check_books(work: Workspace) -> None:
    now = _books(work)
    with reading(path := work.home / model_files.MODEL_FILE):
        trained = read_json(path)["books"]
        lost = {what: sorted(set(trained[what]) - set(now[what])) for what in now}
    for what, names in lost.items():
        if names:
            raise FedGATError(
                f"the model was trained with {what} {', '.join(names)}, which site.toml no "
                "longer gives. Restore that, or train again."
            )


def trained_periods(work: Workspace) -> Periods:
    """Those of the books that the model was trained and measured on."""
    return Periods(**read_json(work.home / model_files.MODEL_FILE)["frame"]["periods"])


def load_detector(work: Workspace) -> Detector:
    learner = work.store.cached("learner", lambda: Learner(work))
    model_files.load_weights(work.home, learner.network)
    with reading(path := work.home / HEAD_FILE):
        document, shared = read_json(path), Codes.shared(work)
        heads = [_head_from(head, work) for head in document["heads"]]
        # Format 1's trees read the federation's codes.
        codes = Codes(shared.places, document.get("codes", shared.kept))
        widths = {head.trees.num_features() for head in heads if head.trees is not None}
        if len(heads) != len(work.frame.labels) or widths - {len(head_categories(work))}:
            raise ValueError(f"it does not belong with this {model_files.MODEL_FILE}")
    return Detector(learner, heads, codes)


def _head_from(document: dict[str, Any], work: Workspace) -> Head:
    numbers = {p.name: float(document[p.name]) for p in fields(Head) if p.name != "trees"}
    trees = document["trees"]
    return Head(None if trees is None else trees_from_json(trees, work.threads), **numbers)


def _books(work: Workspace) -> dict[str, list[str]]:
    """What the site's books held, which they must still hold for its scores to mean anything."""
    ledger = work.ledger
    tables = (ledger.nodes, ledger.edges)
    roles = ("nodes.time", "edges.time", "edges.amount", "edges.source")
    return {
        "labels on": [ledger.labelled],
        "the labels": [
            name.casefold() for name in ledger.label_names if len(ledger.label_names) > 1
        ],
        "the features": [name.casefold() for table in tables for name in table.numbers],
        "the categories": [name.casefold() for table in tables for name in table.categories],
        "the links": [name.casefold() for name in ledger.links],
        "the keys": [role for role in roles if role in ledger.columns],
        "times as": [f"{ledger.clock} in units of {ledger.time_unit:g}"] * bool(ledger.clock),
    }
