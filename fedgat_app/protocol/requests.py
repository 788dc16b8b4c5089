"""All that the coordinator can ask of a site, and all that a site can answer.

A job may take several round trips, if sites have mail for each other on the way.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgat_app.arrays import Floats
from fedgat_app.config import Config
from fedgat_app.data.overlap import EarlierSplit
from fedgat_app.data.splits import Periods
from fedgat_app.features.encoding import Encoding
from fedgat_app.site.topology import Topology

Weights = NDArray[np.floating]
Column = list[str]  # [table, name]
SITE_ERROR = "site-error"


@dataclass(frozen=True)
class Greet:
    """Forget the last group's keys. Clear: a Greeting."""


@dataclass(frozen=True)
class Greeting:
    """Two public keys."""

    key: bytes  # the one that other sites pin
    fresh: bytes  # made for this group alone


@dataclass(frozen=True)
class Join:
    """Agree keys with these sites, if the site's policy allows the group. No answer."""

    group: dict[str, Greeting]
    masked: bool
    sums: bool  # False where the group only scores


@dataclass(frozen=True)
class Reveal:
    """Clear: the seed of every site's self-mask for the job that began at trip `serial`."""

    serial: int
    sealed: dict[str, bytes]  # what the peers sent with their uploads


@dataclass(frozen=True)
class Describe:
    """Read the site's folder. Answered in the clear, with a Description."""

    config: Config


@dataclass(frozen=True)
class Description:
    version: str
    fingerprint: str
    device: str
    labelled: str
    labels: list[str]
    has_columns: bool
    exchange: bool | list[str]
    vectors: bool
    accounts: int
    transfers: int
    topology: Topology
    clock: str | None
    time_unit: float
    rounded: bool  # whether the times below are. Only a run begun in format 1 has exact ones
    period: list[float] | None  # the first and last time in the books
    scored_period: list[float] | None  # the same, of the scored rows
    own_cuts: list[float] | None  # where the site would cut its rows, if alone
    has_split_column: bool
    split_fingerprint: str  # of the rows and that column, which shows whether either has changed
    saw_late_cases: bool  # whether it has format 1 checkpoints, trained on cases not yet confirmed
    column_cuts: list[float] | None  # the last training and validation times by that column


@dataclass(frozen=True)
class CountTimes:
    """Sum: how many rows, and how many transfers, are at or before each time."""

    members: list[str]
    edges: Floats


@dataclass(frozen=True)
class TryCuts:
    """Clear: whether these cuts would starve one of the site's periods of rows."""

    cuts: list[float]
    validation_share: float


@dataclass(frozen=True)
class MatchSplits:
    """Sum: a sketch of the transfers among these sites, in which matching copies cancel."""

    sites: list[str]


@dataclass(frozen=True)
class RunPlan:
    """What the federation has settled before any feature is computed."""

    config: Config
    members: list[str]
    partners: list[str]  # the members that the receiving site exchanges with
    periods: Periods  # of the site that receives it
    labels: list[str]
    derive: bool
    sketch_blocks: int
    sketch_block: int  # columns in each
    other_periods: dict[str, Periods] = field(default_factory=dict)  # members' that cut otherwise
    earlier: list[EarlierSplit] = field(default_factory=list)  # of the runs that it starts from
    compared: list[str] | None = None  # the features set against linked rows'; None: the first few


@dataclass(frozen=True)
class Agree:
    """Take the frame, and agree the boundary by mail.

    Clear, in simulation only: how the books differ, as counts.
    """

    frame: RunPlan
    since: float | None = None  # for scoring: the labels of all earlier rows may be read


@dataclass(frozen=True)
class Sketch:
    """Compute one block of one period's walk sketches, by mail. No answer."""

    period: int
    block: int


@dataclass(frozen=True)
class ListColumns:
    """Clear: a ColumnNames. Sum, if `degrees`: the totals behind the mean log degree."""

    degrees: bool


@dataclass(frozen=True)
class ColumnNames:
    numbers: list[Column]
    categories: list[Column]
    examples: float  # labelled training rows


@dataclass(frozen=True)
class CountValues:
    """Sum: for each column, how many training values are at or below each of its edges."""

    columns: list[Column]
    edges: Floats


@dataclass(frozen=True)
class CountCategories:
    """Sum: for each column, the training rows in each hash bucket."""

    columns: list[Column]


@dataclass(frozen=True)
class SumMoments:
    """Sum: for each column, z / total and z² / total over z = (value - centre) / scale."""

    columns: list[Column]
    centre: Floats
    scale: Floats
    total: Floats


@dataclass(frozen=True)
class Encode:
    """Take the federation's encoding. No answer."""

    encoding: Encoding


@dataclass(frozen=True)
class Round:
    """Evaluate the last round's model, then train it if `train`.

    Sum: losses and validation PR-AUC, and the change in the weights, each times `share`.
    """

    number: int
    weights: Weights
    share: float
    train: bool
    last: int  # the latest round that the site took part in, or 0


@dataclass(frozen=True)
class Step:
    """Sum: the gradient of the loss over one of `steps` parts of an epoch, over `divisor`."""

    round: int
    epoch: int
    step: int
    steps: int
    weights: Weights
    divisor: float


@dataclass(frozen=True)
class Finish:
    """Fit the site's head and store its model there. Clear: its validation and test figures."""

    weights: Weights
    run: str  # a digest of the run, which binds every site's files to it


@dataclass(frozen=True)
class Resume:
    """Read the site's folder, to score it with its stored model. Clear: a Standing."""


@dataclass(frozen=True)
class Standing:
    exchange: bool | list[str]
    vectors: bool
    clock: str | None
    time_unit: float
    accounts: int
    nodes: int  # with other institutions' accounts
    latest: float | None  # the last time in the books, rounded up


@dataclass(frozen=True)
class Score:
    """Write the site's alerts, counts and figures, there, with its stored model. No answer."""

    top: int | None


Job = (
    Greet
    | Join
    | Reveal
    | Describe
    | CountTimes
    | TryCuts
    | MatchSplits
    | Agree
    | Sketch
    | ListColumns
    | CountValues
    | CountCategories
    | SumMoments
    | Encode
    | Round
    | Step
    | Finish
    | Resume
    | Score
)


@dataclass(frozen=True)
class Request:
    """A new job, or else the mail that the current one waits for."""

    trip: int  # counts up through the run
    job: Job | None = None
    mail: dict[str, bytes] = field(default_factory=dict)  # by sender


@dataclass
class Reply:
    sum: dict[str, NDArray[np.int64]] = field(default_factory=dict)  # only ever added up
    to: dict[str, bytes] = field(default_factory=dict)  # only ever relayed, by recipient
    clear: Any = None
    trip: int = 0  # of the request
    masked: bool = False
    waiting: bool = False  # the job goes on when the mail arrives
    seconds: float = 0.0
    error: str | None = None  # a Refusal's text, or SITE_ERROR
