"""The actions of `fedgat coordinator`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedgat_app.cli.arguments import parse_settings
from fedgat_app.cli.printing import print_fingerprints, say
from fedgat_app.config import Config
from fedgat_app.deployment.coordinator.run_options import WAIT_SECONDS, RunOptions
from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.enrolment import FEDERATION_FILE, Card
from fedgat_app.deployment.identity.homes import Coordinator
from fedgat_app.deployment.launcher import switches
from fedgat_app.errors import FedGATError
from fedgat_app.storage.documents import METRICS_FILE

if TYPE_CHECKING:
    from fedgat_app.deployment.coordinator.control import Control


def init(folder: Path, address: str, listen: str | None) -> None:
    home = Coordinator.create(folder, address, listen)
    print(f"Made {folder}. It will listen on {home.listen}. Next: fedgat coordinator add")


def add(folder: Path, cards: list[Path]) -> None:
    home = Coordinator.open(folder)
    home.add([Card.read(path) for path in cards])
    _print_members(home)


def remove(folder: Path, name: str) -> None:
    home = Coordinator.open(folder)
    home.remove(name)
    _print_members(home)


def start(folder: Path) -> None:
    os.environ.update(switches())  # Flower reads them as it is imported
    from fedgat_app.deployment.coordinator.service import run_coordinator

    run_coordinator(Coordinator.open(folder), say)


def status(folder: Path) -> None:
    nodes = _connect(Coordinator.open(folder)).nodes()
    for node in sorted(nodes, key=lambda node: node.name):
        print(f"{node.name}: {'online' if node.status == 'online' else 'offline'}")


def train(folder: Path, out: str, **options: Any) -> None:
    from fedgat_app.report.console import print_summary

    metrics = _run(folder, out, **options)
    print_summary(metrics)
    print(f"Results are in {folder / 'runs' / out}, and each bank's in its own runs/{out}")


def score(folder: Path, out: str, **options: Any) -> None:
    metrics = _run(folder, out, **options)
    banks = ", ".join(metrics["sites"])
    print(f"Scored at {banks}. Each has its alerts and figures in its own runs/{out}")


def _run(
    folder: Path, out: str, settings: list[str], wait: float | None, **other_options: Any
) -> dict[str, Any]:
    """Submit a run to the coordinator's service, follow it, and return its metrics."""
    from fedgat_app.storage.run_folder import resume_hint

    home = Coordinator.open(folder)
    config = Config.from_settings(parse_settings(settings) | {"out": out})
    options = RunOptions(wait=WAIT_SECONDS if wait is None else wait, **other_options)
    options.check(home, config)
    try:
        _connect(home).run(builds.installed_files(), options.run_config(config), say)
    except FedGATError as error:
        hint = resume_hint(home.run(out))  # an app that died could not add it
        raise FedGATError(str(error).removesuffix(hint) + hint) from None
    return json.loads((home.run(out) / METRICS_FILE).read_bytes())


def _connect(home: Coordinator) -> "Control":
    os.environ.update(switches())  # Flower reads them as it is imported
    from fedgat_app.deployment.coordinator.control import Control

    return Control(home)


def _print_members(home: Coordinator) -> None:
    print_fingerprints(home.federation)
    print(f"Send {home.folder / FEDERATION_FILE} to every bank. It holds no secret.")
