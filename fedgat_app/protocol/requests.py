"""All that the coordinator can ask of a site, in the order of a run, and what may leave for each.

`site/handler.py` says which function does each job.
"""

from dataclasses import dataclass

from fedgat_app.config import Config
from fedgat_app.data.plan import RunPlan
from fedgat_app.features.encoding import Encoding
from fedgat_app.protocol import clear, mail, sums
from fedgat_app.protocol.array_types import FloatList, FloatRows, Weights
from fedgat_app.protocol.envelope import Job

# The gate answers these three itself.


@dataclass(frozen=True)
class Greet(Job):
    """Forget the last group's keys, and make a fresh one."""

    CLEAR = clear.Greeting


@dataclass(frozen=True)
class Join(Job):
    """Agree keys with these sites, if the site's policy allows the group."""

    group: dict[str, clear.Greeting]
    masked: bool
    sums: bool  # False where the group only scores


@dataclass(frozen=True)
class Reveal(Job):
    """Give the seed of every site's self-mask, for the job that began at trip `serial`."""

    serial: int
    sealed: dict[str, bytes]  # what the peers sent with their uploads

    CLEAR = dict[str, bytes]


# Before training


@dataclass(frozen=True)
class Describe(Job):
    """Read the site's folder."""

    config: Config

    CLEAR = clear.Description


@dataclass(frozen=True)
class CountTimes(Job):
    """Count the rows, and the transfers, that are at or before each time."""

    members: list[str]
    edges: FloatRows

    SUMS = (sums.COUNTS,)


@dataclass(frozen=True)
class TryCuts(Job):
    """Say whether these cuts would starve one of the site's periods of rows."""

    cuts: list[float]
    validation_share: float

    CLEAR = bool


@dataclass(frozen=True)
class MatchSplits(Job):
    """Sketch the transfers among these sites, so that matching copies cancel."""

    sites: list[str]

    SUMS = (sums.SIGNED_COUNTS,)


@dataclass(frozen=True)
class Agree(Job):
    """Take the plan, and agree the boundary with each partner."""

    plan: RunPlan
    since: float | None = None  # for scoring: the labels of all earlier rows may be read

    MAIL = (mail.PartnerGroup, mail.BoundaryQuery, mail.BoundaryAnswer)
    CLEAR = dict[str, clear.BoundaryCounts] | None  # None in deployment


@dataclass(frozen=True)
class Sketch(Job):
    """Compute one block of one period's walk sketches."""

    period: int
    block: int

    MAIL = (mail.SketchSeeds, mail.SketchHop)


@dataclass(frozen=True)
class ListColumns(Job):
    """Name the site's columns. With `degrees`, sum the totals behind the mean log degree."""

    degrees: bool

    SUMS = (sums.COUNTS,)
    CLEAR = clear.ColumnNames


@dataclass(frozen=True)
class CountValues(Job):
    """For each column, count the training values that are at or below each of its edges."""

    columns: list[clear.ColumnName]
    edges: FloatRows

    SUMS = (sums.COUNTS,)


@dataclass(frozen=True)
class CountCategories(Job):
    """For each column, count the training rows in each hash bucket."""

    columns: list[clear.ColumnName]

    SUMS = (sums.COUNTS,)


@dataclass(frozen=True)
class SumMoments(Job):
    """For each column, sum z / total and z² / total, where z = (value - centre) / scale."""

    columns: list[clear.ColumnName]
    centre: FloatList
    scale: FloatList
    total: FloatList

    SUMS = (sums.MOMENTS,)


@dataclass(frozen=True)
class Encode(Job):
    """Take the federation's encoding."""

    encoding: Encoding


# Training. Embeddings and adjoints cross only under `exchange=stale`, `forward` or `full`.


@dataclass(frozen=True)
class Round(Job):
    """Evaluate the last round's model, then train it if `train`. Both sums are times `share`."""

    number: int
    weights: Weights
    share: float
    train: bool
    last_attended: int  # the latest round that the site took part in, or 0
    proximal_mu: float  # how hard training is pulled back to `weights`
    own_model: bool  # the site goes on from its own weights, and sends no update

    SUMS = (sums.FIGURES, sums.UPDATE)
    MAIL = (mail.Embeddings, mail.Adjoints)


@dataclass(frozen=True)
class Step(Job):
    """Give the gradient of the loss over one of `steps` parts of an epoch, over `divisor`."""

    round: int
    epoch: int
    step: int
    steps: int
    weights: Weights
    divisor: float

    SUMS = (sums.GRADIENT,)
    MAIL = (mail.Embeddings, mail.Adjoints)


@dataclass(frozen=True)
class Finish(Job):
    """Fit the site's trees, blend and threshold, measure them, and store its model there."""

    weights: Weights
    run: str  # a digest of the run, which binds every site's files to it
    own_model: bool  # the site takes the best of its own rounds, and not `weights`

    MAIL = (mail.Embeddings,)
    CLEAR = clear.SiteReport | None  # None under `share-metrics = false`


# Scoring: these, with Agree, Sketch and Encode between the first two


@dataclass(frozen=True)
class OpenModel(Job):
    """Read the site's stored model and its folder."""

    CLEAR = clear.ScoringFacts


@dataclass(frozen=True)
class Score(Job):
    """Write the site's alerts, counts and figures. They stay there."""

    top: int | None

    MAIL = (mail.Embeddings,)


@dataclass(frozen=True)
class Publish(Job):
    """At a deployed bank: every bank's results are whole, so give the run's folder its name."""
