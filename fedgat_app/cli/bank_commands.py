"""The actions of `fedgat bank`."""

from pathlib import Path

from fedgat_app.cli.printing import print_fingerprints, say
from fedgat_app.deployment.identity.enrolment import CARD_FILE, Federation, fingerprint
from fedgat_app.deployment.identity.homes import Bank


def init(folder: Path, site: Path, threads: int) -> None:
    card = Bank.create(folder, site, threads).card
    print(f"Send {folder / CARD_FILE} to the coordinator. It holds no secret.")
    print(f"{fingerprint(card)}  {card.name}")


def join(folder: Path, federation: Path, replace: bool) -> None:
    home = Bank.open(folder)
    home.join(Federation.read(federation), replace_pins=replace)
    print_fingerprints(home.federation)
    print("Compare the last line with each other bank, not through the coordinator.")


def start(folder: Path) -> None:
    from fedgat_app.deployment.bank.service import run_bank

    run_bank(Bank.open(folder), say)
