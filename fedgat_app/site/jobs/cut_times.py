"""The jobs by which the coordinator finds where to cut time into training, validation and test."""

from fedgat_app.data.overlap import split_sketch
from fedgat_app.data.quantiles import Counter
from fedgat_app.data.splits import is_starved, time_counter
from fedgat_app.protocol.requests import CountTimes, MatchSplits, TryCuts
from fedgat_app.protocol.sums import COUNTS, SIGNED_COUNTS
from fedgat_app.site.context import SiteContext
from fedgat_app.site.job import Outcome, TrainingMemory
from fedgat_app.storage.store import Key, Lifetime

_COUNTER = Key[Counter]("time-counter", Lifetime.FITTING)


def count_times(site: SiteContext, job: CountTimes, memory: TrainingMemory) -> Outcome:
    count = site.store.cached(_COUNTER, lambda: time_counter(site.ledger, job.members))
    return Outcome({COUNTS: count(job.edges)})


def try_cuts(site: SiteContext, job: TryCuts, memory: TrainingMemory) -> Outcome:
    return Outcome(clear=is_starved(site.ledger.rows.time, job.cuts, job.validation_share))


def match_splits(site: SiteContext, job: MatchSplits, memory: TrainingMemory) -> Outcome:
    among = job.sites if site.ledger.name in job.sites else []  # every site adds to the sum
    return Outcome({SIGNED_COUNTS: split_sketch(site.ledger, among)})
