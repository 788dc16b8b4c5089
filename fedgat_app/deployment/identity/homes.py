"""A party's home: the private folder with its keys, its settings and its runs."""

import os
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from fedgat_app.data.spec import is_site_name, load_spec
from fedgat_app.deployment.identity import certificates
from fedgat_app.deployment.identity.enrolment import (
    CARD_FILE,
    FEDERATION_FILE,
    Card,
    Federation,
    read_toml,
    split_address,
    write_toml,
)
from fedgat_app.errors import FedGATError, Refusal
from fedgat_app.storage.key_files import write_secret
from fedgat_app.storage.staged import staged

CA_FILE = "ca.pem"


@dataclass(frozen=True)
class Home:
    """What the coordinator's home and a bank's have in common."""

    folder: Path

    @property
    def federation(self) -> Federation:
        return Federation.read(self.folder / FEDERATION_FILE)

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    def run(self, name: str) -> Path:
        """The folder of the run with this name.

        Runs go by name, because a bank takes no path from the coordinator.
        """
        if not is_site_name(name) or name.casefold().endswith(".partial"):
            raise Refusal(f"{name!r} is not a run's name, such as 2027-01. A run is not a path.")
        return self.folder / "runs" / name


@dataclass(frozen=True)
class Coordinator(Home):
    """The coordinator's home, with the settings in its coordinator.toml."""

    listen: str  # HOST:PORT of the proxy

    @classmethod
    def create(cls, folder: Path, address: str, listen: str | None = None) -> Self:
        """Make a home with new certificates, for a coordinator that banks reach at `address`."""
        host, port = split_address(address)
        if listen is None:
            interface = "127.0.0.1" if host in ("localhost", "127.0.0.1") else "0.0.0.0"
            listen = f"{interface}:{port}"
        split_address(listen)
        ca, certificate, key = certificates.issue(host)
        with staged(folder) as new:
            new.chmod(0o700)
            (new / CA_FILE).write_bytes(ca)
            (new / "server.pem").write_bytes(certificate)
            write_secret(new / "server.key", key)
            write_toml(new / "coordinator.toml", {"listen": listen})
            Federation(address, ca.decode()).write(new / FEDERATION_FILE)
        return cls.open(folder)

    @classmethod
    def open(cls, folder: Path) -> Self:
        what = "the file that `fedgat coordinator init` writes"
        return read_toml(folder / "coordinator.toml", what, partial(cls, folder.resolve()))

    def add(self, cards: list[Card]) -> None:
        """Enrol these banks. A card that is there already changes nothing."""
        federation = self.federation
        banks = sorted({*federation.banks, *cards}, key=lambda card: card.name)
        replace(federation, banks=banks).write(self.folder / FEDERATION_FILE)

    def remove(self, name: str) -> None:
        self.members([name])  # refuses a name that is not enrolled
        federation = self.federation
        banks = [card for card in federation.banks if card.name != name]
        replace(federation, banks=banks).write(self.folder / FEDERATION_FILE)

    def members(self, names: list[str]) -> list[str]:
        """These names in order, or all the banks if there are none. Refuses an unknown name."""
        enrolled = list(self.federation.cards)
        if not enrolled:
            raise FedGATError("No bank is enrolled. See `fedgat coordinator add`.")
        if unknown := sorted(set(names) - set(enrolled)):
            raise FedGATError(f"{unknown[0]} is not one of the banks: {', '.join(enrolled)}.")
        return sorted(set(names or enrolled))


@dataclass(frozen=True)
class Bank(Home):
    """A bank's home, with the settings in its bank.toml."""

    site: str  # the site folder, which is only read
    threads: int  # 0: every core

    @classmethod
    def create(cls, folder: Path, site: Path, threads: int = 0) -> Self:
        """Make a home with new keys and their card, for the bank whose site folder is `site`."""
        name = load_spec(site).name
        site = (site if site.is_dir() else site.parent).absolute()
        if threads < 0:
            raise FedGATError(f"threads must be 0 or more, not {threads}.")
        if folder.resolve().is_relative_to(site.resolve()):
            raise FedGATError(f"{folder} would hold keys, so it must be outside the site folder.")
        node = ec.generate_private_key(ec.SECP384R1())
        sealing = x25519.X25519PrivateKey.generate()
        card = Card(
            name,
            node.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
            sealing.public_key().public_bytes_raw().hex(),
        )
        secrets = {
            "node": node.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
            "sealing": sealing.private_bytes_raw(),
            "sketch": os.urandom(32),
        }
        with staged(folder) as new:
            new.chmod(0o700)
            for kind, secret in secrets.items():
                write_secret(new / f"{kind}.key", secret)
            write_toml(new / CARD_FILE, asdict(card))
            write_toml(new / "bank.toml", {"site": str(site), "threads": threads})
        return cls.open(folder)

    @classmethod
    def open(cls, folder: Path) -> Self:
        what = "the file that `fedgat bank init` writes"
        return read_toml(folder / "bank.toml", what, partial(cls, folder.resolve()))

    @property
    def card(self) -> Card:
        return Card.read(self.folder / CARD_FILE)

    def key(self, kind: str) -> Path:
        """The file of a secret key: "node", "sealing" or "sketch"."""
        return self.folder / f"{kind}.key"

    def join(self, offered: Federation, *, replace_pins: bool = False) -> None:
        """Pin the coordinator and the other banks. A later file may only add banks."""
        card = self.card
        if card not in offered.banks:
            raise FedGATError(
                f"That federation does not hold {card.name} with this bank's keys. "
                f"Send {self.folder / CARD_FILE} to the coordinator."
            )
        if (self.folder / FEDERATION_FILE).exists() and not replace_pins:
            pinned = self.federation
            changed = [bank.name for bank in pinned.banks if bank not in offered.banks]
            if (pinned.address, pinned.ca) != (offered.address, offered.ca):
                changed.append("the coordinator")
            if changed:
                raise FedGATError(
                    f"That federation changes or drops what is pinned for {', '.join(changed)}. "
                    "Confirm this with them, then add --replace."
                )
        offered.write(self.folder / FEDERATION_FILE)
