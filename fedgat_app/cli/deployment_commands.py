"""What `fedgat coordinator` and `fedgat bank` do, and print."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedgat_app.config import Config
from fedgat_app.deployment.coordinator.run_options import WAIT_SECONDS, RunOptions
from fedgat_app.deployment.identity import builds
from fedgat_app.deployment.identity.enrolment import (
    CARD_FILE,
    FEDERATION_FILE,
    Card,
    Federation,
    fingerprint,
)
from fedgat_app.deployment.identity.homes import Bank, Coordinator
from fedgat_app.errors import FedGATError

if TYPE_CHECKING:
    from fedgat_app.deployment.coordinator.control import Control


def coordinator_init(folder: Path, address: str, listen: str | None) -> None:
    home = Coordinator.create(folder, address, listen)
    print(f"Made {folder}. It will listen on {home.listen}. Next: fedgat coordinator add")


def coordinator_add(folder: Path, cards: list[Path]) -> None:
    home = Coordinator.open(folder)
    home.add([Card.read(path) for path in cards])
    _announce(home)


def coordinator_remove(folder: Path, name: str) -> None:
    home = Coordinator.open(folder)
    home.remove(name)
    _announce(home)


def coordinator_start(folder: Path) -> None:
    from fedgat_app.deployment import services

    os.environ.update(services.switches())
    services.run_coordinator(Coordinator.open(folder), _say)


def coordinator_status(folder: Path) -> None:
    for node in sorted(_control(Coordinator.open(folder)).nodes(), key=lambda node: node.name):
        print(f"{node.name}: {'online' if node.status == 'online' else 'offline'}")


def coordinator_train(folder: Path, **options: Any) -> None:
    from fedgat_app.report.console import print_summary

    print_summary(_run(folder, **options))
    _say_where(folder, options["out"])


def coordinator_score(folder: Path, **options: Any) -> None:
    banks = ", ".join(_run(folder, **options)["sites"])
    print(f"Scored at {banks}. Each has its alerts and figures in its own runs/{options['out']}")


def bank_init(folder: Path, site: Path, threads: int) -> None:
    card = Bank.create(folder, site, threads).card
    print(f"Send {folder / CARD_FILE} to the coordinator. It holds no secret.")
    print(f"{fingerprint(card)}  {card.name}")


def bank_join(folder: Path, federation: Path, replace: bool) -> None:
    home = Bank.open(folder)
    home.join(Federation.read(federation), replace_pins=replace)
    _print_fingerprints(home.federation)
    print("Compare the last line with each other bank, not through the coordinator.")


def bank_start(folder: Path) -> None:
    from fedgat_app.deployment.services import run_bank

    run_bank(Bank.open(folder), _say)


def _run(folder: Path, out: str, settings: list[str], wait: float | None, **order: Any) -> Any:
    """Returns the run's metrics."""
    from fedgat_app.cli.commands import parse_settings
    from fedgat_app.storage.run_folder import resume_hint

    home = Coordinator.open(folder)
    config = Config.from_settings(parse_settings(settings) | {"out": out})
    asked = RunOptions(wait=WAIT_SECONDS if wait is None else wait, **order)
    asked.check(home, config)
    try:
        _control(home).run(builds.installed_files(), asked.run_config(config), _say)
    except FedGATError as error:
        hint = resume_hint(home.run(out))  # an app that died could not add it
        raise FedGATError(str(error).removesuffix(hint) + hint) from None
    return json.loads((home.run(out) / "metrics.json").read_bytes())


def _control(home: Coordinator) -> "Control":
    from fedgat_app.deployment.services import switches

    os.environ.update(switches())  # Flower reads them as it is imported
    from fedgat_app.deployment.coordinator.control import Control

    return Control(home)


def _announce(home: Coordinator) -> None:
    _print_fingerprints(home.federation)
    print(f"Send {home.folder / FEDERATION_FILE} to every bank. It holds no secret.")


def _print_fingerprints(federation: Federation) -> None:
    for card in federation.banks:
        print(f"{fingerprint(card)}  {card.name}")
    print(f"{fingerprint(federation)}  the federation at {federation.address}")


def _say_where(folder: Path, out: str) -> None:
    print(f"Results are in {folder / 'runs' / out}, and each bank's in its own runs/{out}")


def _say(line: str) -> None:
    from fedgat_app.report.console import printable

    print(printable(line), flush=True)  # a bank's refusal is its own text
