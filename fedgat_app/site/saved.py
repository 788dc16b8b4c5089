"""A site's model on its own disk: model.safetensors, model.json and head.json."""

from dataclasses import asdict, fields
from typing import Any

from fedgat_app.errors import FedGATError
from fedgat_app.protocol import stored
from fedgat_app.site.detector import Detector, head_categories
from fedgat_app.site.head import Head
from fedgat_app.site.learner import Learner
from fedgat_app.site.trees import trees_from_json, trees_to_json
from fedgat_app.site.workspace import Workspace

HEAD_FILE = "head.json"


def save_detector(work: Workspace, detector: Detector) -> None:
    work.home.mkdir(parents=True, exist_ok=True)
    stored.save_weights(work.home, detector.learner.network)
    stored.write_json(
        work.home / stored.MODEL_FILE,
        {
            "frame": asdict(work.frame) | {"config": work.config.settings()},
            "encoding": asdict(work.encoding),
            "books": _books(work),
        },
    )
    heads = [
        {part.name: getattr(head, part.name) for part in fields(head)}
        | {"trees": None if head.trees is None else trees_to_json(head.trees)}
        for head in detector.heads
    ]
    stored.write_json(work.home / HEAD_FILE, {"heads": heads}, indent=None)


def check_books(work: Workspace) -> None:
    now = _books(work)
    with stored.reading(path := work.home / stored.MODEL_FILE):
        trained = stored.read_json(path)["books"]
        lost = {what: sorted(set(trained[what]) - set(now[what])) for what in now}
    for what, names in lost.items():
        if names:
            raise FedGATError(
                f"the model was trained with {what} {', '.join(names)}, which site.toml no "
                "longer gives. Restore that, or train again."
            )


def trained_until(work: Workspace) -> float:
    """The last time in the books that the model was trained and measured on."""
    return stored.read_json(work.home / stored.MODEL_FILE)["frame"]["periods"]["ends"][-1]


def load_detector(work: Workspace) -> Detector:
    learner = work.store.cached("learner", lambda: Learner(work))
    stored.load_weights(work.home, learner.network)
    with stored.reading(path := work.home / HEAD_FILE):
        heads = [_head_from(head, work) for head in stored.read_json(path)["heads"]]
        widths = {head.trees.num_features() for head in heads if head.trees is not None}
        if len(heads) != len(work.frame.labels) or widths - {len(head_categories(work))}:
            raise ValueError(f"it does not belong with this {stored.MODEL_FILE}")
    return Detector(learner, heads)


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
