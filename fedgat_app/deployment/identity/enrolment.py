"""The two public files of enrolment: a bank's card, and the federation that the cards make up."""

import hashlib
import json
import re
import ssl
import tomllib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import tomli_w
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from fedgat_app.data.spec import is_site_name
from fedgat_app.errors import FedGATError
from fedgat_app.storage.atomic import replacing
from fedgat_app.storage.documents import check_format

FORMAT = 1
CARD_FILE, FEDERATION_FILE = "card.toml", "federation.toml"

Value = TypeVar("Value")


def read_toml(path: Path, what: str, build: Callable[..., Value]) -> Value:
    """Call `build` with the file's keys as arguments. `what` describes the file, for errors."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        check_format(path, document, FORMAT)
        del document["format"]
        return build(**document)
    except FileNotFoundError:
        raise FedGATError(f"{path} does not exist. It should be {what}.") from None
    except (ValueError, KeyError, TypeError, AttributeError, UnsupportedAlgorithm, ssl.SSLError):
        raise FedGATError(f"{path} is not {what}, or it is damaged.") from None


def write_toml(path: Path, document: dict[str, Any]) -> None:
    text = tomli_w.dumps({"format": FORMAT} | document, multiline_strings=True)
    with replacing(path) as file:  # a running service may read the file at any moment
        file.write(text.encode())


def fingerprint(public: "Card | Federation") -> str:
    """128 bits that two people can compare aloud."""
    digest = hashlib.sha256(json.dumps(asdict(public), sort_keys=True).encode()).hexdigest()
    return "-".join(digest[start : start + 4] for start in range(0, 32, 4))


def split_address(address: str) -> tuple[str, int]:
    """The host and the port of HOST:PORT. Raises FedGATError for any other text."""
    found = re.fullmatch(r"([A-Za-z0-9.-]+):([0-9]{1,5})", address)
    if not (found and 0 < int(found[2]) < 2**16):
        raise FedGATError(f"An address is HOST:PORT, as in fedgat.example:8443, not {address!r}.")
    return found[1], int(found[2])


@dataclass(frozen=True)
class Card:
    """A bank's name and public keys."""

    name: str
    node: str  # OpenSSH form: it signs the node in at the SuperLink
    sealing: str  # X25519, in hex: the other banks pin it

    def __post_init__(self) -> None:
        X25519PublicKey.from_public_bytes(bytes.fromhex(self.sealing))  # raises if it is not a key
        if not is_site_name(self.name):
            raise ValueError("not a site's name")
        if not isinstance(self.node_key, EllipticCurvePublicKey):
            raise ValueError("not an elliptic-curve key")

    @property
    def node_key(self) -> Any:
        return serialization.load_ssh_public_key(self.node.encode())

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_toml(path, "a card from `fedgat bank init`", cls)


@dataclass(frozen=True)
class Federation:
    """Where the coordinator is, how to recognise it, and who the members are."""

    address: str
    ca: str  # PEM
    banks: list[Card] = field(default_factory=list)

    def __post_init__(self) -> None:
        split_address(self.address)
        self.tls()  # raises if `ca` is not a certificate
        self._check_banks_differ()

    def _check_banks_differ(self) -> None:
        """Refuse two cards with the same name or key, whatever its case."""
        owners: dict[tuple[str, str], Card] = {}
        for card in self.banks:
            for kind, value in asdict(card).items():
                other = owners.setdefault((kind, value.casefold()), card)
                if other is not card:
                    shared = "name" if kind == "name" else "key"
                    raise FedGATError(f"Two banks have one {shared}: {other.name}, {card.name}.")

    @property
    def cards(self) -> dict[str, Card]:
        return {card.name: card for card in self.banks}

    def tls(self) -> ssl.SSLContext:
        """A client's TLS context that trusts this federation's CA, and no other."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.ca)
        return context

    @classmethod
    def read(cls, path: Path) -> "Federation":
        def build(address: str, ca: str, banks: list[dict[str, str]]) -> Federation:
            return cls(address, ca, [Card(**card) for card in banks])

        return read_toml(path, "the coordinator's federation file", build)

    def write(self, path: Path) -> None:
        write_toml(path, asdict(self))
