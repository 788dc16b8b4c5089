"""A site's model on its own disk: model.safetensors, model.json and head.json."""

from dataclasses import asdict, fields

from fedgat_app.errors import FedGATError
from fedgat_app.protocol import stored
from fedgat_app.site.detector import Detector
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
    trained, now = stored.read_json(work.home / stored.MODEL_FILE)["books"], _books(work)
    for what, names in trained.items():
        if missing := sorted(set(names) - set(now[what])):
            raise FedGATError(
                f"the model was trained with {what} {', '.join(missing)}, which site.toml no "
                "longer gives. Restore that, or train again."
            )


def load_detector(work: Workspace) -> Detector:
    learner = work.store.cached("learner", lambda: Learner(work))
    stored.load_weights(work.home, learner.network)
    heads = [
        Head(**head | {"trees": head["trees"] and trees_from_json(head["trees"], work.threads)})
        for head in stored.read_json(work.home / HEAD_FILE)["heads"]
    ]
    return Detector(learner, heads)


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
