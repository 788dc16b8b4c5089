"""All that a site can tell the coordinator in the clear. docs/privacy.md names every field."""

from dataclasses import dataclass
from typing import Literal, NotRequired

from typing_extensions import TypedDict  # the one that pydantic can check on Python 3.11

from fedgat_app.data.plan import RunPlan
from fedgat_app.features.encoding import Encoding

Clock = Literal["date", "seconds", "order"]
ColumnName = list[str]  # [table, name]


@dataclass(frozen=True)
class Greeting:
    """Two public keys."""

    key: bytes  # the one that other sites pin
    fresh: bytes  # made for this group alone


@dataclass(frozen=True)
class Topology:
    """The raw figures behind Eq. 18, over a site's whole graph."""

    nodes: int
    edges: int
    degree: float
    clustering: float
    density: float


@dataclass(frozen=True)
class Description:
    """A site's books, before training."""

    version: str
    fingerprint: str  # a SHA-256 of site.toml and the files
    device: str
    labelled: Literal["nodes", "edges"]
    labels: list[str]
    has_columns: bool
    exchange: bool | list[str]  # as in its policy, like the next
    vectors: bool
    accounts: int
    transfers: int
    topology: Topology
    clock: Clock | None
    time_unit: float
    rounded: bool  # whether the times below are. Only a run begun in format 1 has exact ones
    period: list[float] | None  # the first and last time in the books
    scored_period: list[float] | None  # the same, of the scored rows
    own_cuts: list[float] | None  # where the site would cut its rows, if alone
    has_split_column: bool
    split_fingerprint: str  # of the rows and that column, which shows whether either has changed
    saw_late_cases: bool  # whether it has format 1 checkpoints, trained on cases not yet confirmed
    column_cuts: list[float] | None  # the last training and validation times by that column


class BoundaryCounts(TypedDict):
    """What a site has in common with one partner. A deployed site keeps these to itself."""

    accounts: int  # of the partner's, in the site's books
    unknown_accounts: int  # those of them that the partner's books lack
    transfers: int
    unmatched_transfers: int


def mismatch_note(by_partner: dict[str, BoundaryCounts]) -> str | None:
    """What a site's partners lack, if anything. It follows a word such as "its"."""
    transfers = sum(counts["unmatched_transfers"] for counts in by_partner.values())
    accounts = sum(counts["unknown_accounts"] for counts in by_partner.values())
    if not (transfers or accounts):
        return None
    return (
        f"partners' books lack {transfers:,} of its transfers with them and {accounts:,} of the "
        "accounts. Those accounts count as outside the federation."
    )


@dataclass(frozen=True)
class ColumnNames:
    numbers: list[ColumnName]
    categories: list[ColumnName]
    examples: float  # labelled training rows


class SplitFigures(TypedDict):
    """A detector on one split. A figure is None where it is undefined, or withheld."""

    pr_auc: float | None
    roc_auc: float | None
    recall: float | None
    precision: float | None
    fpr: float | None
    f1: float | None
    rows: int | None
    positives: int | None
    network_pr_auc: NotRequired[float | None]
    trees_pr_auc: NotRequired[float | None]
    labels: NotRequired[dict[str, "SplitFigures"]]  # each label's own, where there are several


class PrecisionCurve(TypedDict):
    recall: list[float]
    precision: list[float]
    chance: float


class CalibrationBin(TypedDict):
    count: int
    score: float
    rate: float


class Curves(TypedDict):
    pr: PrecisionCurve | None
    calibration: list[CalibrationBin]


class SiteReport(TypedDict):
    """How a site's finished detector does. A deployed site rounds it first."""

    validation: SplitFigures
    test: SplitFigures
    network_share: float
    noisy_labels: bool | None
    network_backwards: bool
    notes: list[str]
    curves: Curves
    versions: dict[str, str]


@dataclass(frozen=True)
class ScoringFacts:
    """A site's stored model and its books today, before scoring."""

    plan: RunPlan  # like the next, it came from the coordinator when the model was trained
    encoding: Encoding
    exchange: bool | list[str]
    vectors: bool
    clock: Clock | None
    time_unit: float
    accounts: int
    nodes: int  # with other institutions' accounts
    latest: float | None  # the last time in the books, rounded up
