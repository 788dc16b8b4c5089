"""All that one site can send to another. Each letter is padded and sealed for its recipient.

Every exchange goes both ways, with a letter of the same type. docs/privacy.md says what each shows.
"""

from dataclasses import dataclass

from fedgat_app.protocol.array_types import FloatArray, Hashes, IntegerRows, PeriodList


class Letter:
    """The base of all mail."""


@dataclass(frozen=True)
class PartnerGroup(Letter):
    """The sender and all its partners."""

    sites: list[str]


@dataclass(frozen=True)
class BoundaryQuery(Letter):
    accounts: list[str]  # the ids of the recipient's accounts that the sender's books name
    transfers: Hashes  # of the transfers between the two, sorted


@dataclass(frozen=True)
class BoundaryAnswer(Letter):
    """For each account that was asked about. Both are blank for one that the asker never met."""

    since: PeriodList  # the first period with a transfer between it and the asker
    born: PeriodList  # its own first period


# The rest have a row for each of the sender's accounts on the boundary, in the agreed order.


@dataclass(frozen=True)
class SketchSeeds(Letter):
    """What each account's random vector is drawn from; 0 for a hub."""

    seeds: Hashes


@dataclass(frozen=True)
class SketchHop(Letter):
    """The sums of the vectors of the accounts that are one or two transfers away."""

    of_payers: IntegerRows
    of_payees: IntegerRows


@dataclass(frozen=True)
class Embeddings(Letter):
    """One stage of the network, in whatever shape the model gives a row."""

    rows: FloatArray


@dataclass(frozen=True)
class Adjoints(Letter):
    """The gradient of the sender's loss by the embeddings that the recipient sent it."""

    rows: FloatArray
