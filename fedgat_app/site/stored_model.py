"""A site's model on its own disk, with a record of what its books must still hold."""

from dataclasses import asdict

from fedgat_app.data.ledger import Ledger
from fedgat_app.detector import model_files
from fedgat_app.detector.detector import Detector
from fedgat_app.errors import FedGATError
from fedgat_app.site.context import SiteContext


def save_model(site: SiteContext, detector: Detector, run: str) -> None:
    """`run` is the run's digest."""
    site.home.mkdir(parents=True, exist_ok=True)
    files = detector.save(site.home)
    model = {
        "run": run,
        "site": site.ledger.name,
        "frame": model_files.plan_document(site.plan) | {"compared": site.features.compared},
        "encoding": asdict(site.inputs.encoding),
        "books": _contents(site.ledger),
    }
    model_files.write_model(site.home, model, files)


def check_books(model: model_files.SiteModel, ledger: Ledger) -> None:
    """Refuse books that lack something the model was trained with."""
    for what, names in _contents(ledger).items():
        if lost := sorted(set(model.books[what]) - set(names)):
            raise FedGATError(
                f"the model was trained with {what} {', '.join(lost)}, which site.toml no "
                "longer gives. Restore that, or train again."
            )


def _contents(ledger: Ledger) -> dict[str, list[str]]:
    tables = (ledger.nodes, ledger.edges)
    roles = ("nodes.time", "edges.time", "edges.amount", "edges.source")
    labels = ledger.label_names if len(ledger.label_names) > 1 else []  # one may have any name
    clocks = [f"{ledger.clock} in units of {ledger.time_unit:g}"] if ledger.clock else []
    return {
        "labels on": [ledger.labelled],
        "the labels": [name.casefold() for name in labels],
        "the features": [name.casefold() for table in tables for name in table.numbers],
        "the categories": [name.casefold() for table in tables for name in table.categories],
        "the links": [name.casefold() for name in ledger.links],
        "the keys": [role for role in roles if role in ledger.columns],
        "times as": clocks,
    }
