"""Where a site's jobs find things: its folders, its store, and what the run has settled so far."""

from functools import cached_property
from pathlib import Path

from fedgat_app.config import Config
from fedgat_app.data.ledger import Ledger
from fedgat_app.data.plan import RunPlan
from fedgat_app.data.read.reader import read_ledger
from fedgat_app.data.site_data import SiteData
from fedgat_app.data.spec import SiteSpec, load_spec
from fedgat_app.features.builder import FeatureBuilder
from fedgat_app.features.encoding import Encoding
from fedgat_app.features.inputs import ModelInputs
from fedgat_app.protocol.requests import Agree
from fedgat_app.site.exchange.boundary import Boundary, PeriodBoundary
from fedgat_app.storage.store import Key, Store

_LEDGER = Key[Ledger]("ledger")
_AGREED = Key[Agree]("agreed")
_BOUNDARY = Key[Boundary]("boundary")
_PERIOD_BOUNDARY = Key[PeriodBoundary]("period-boundary")
_ENCODING = Key[Encoding]("encoding")


class SiteContext:
    """A run settles three things in turn, and each opens the next view of the books.

        accept_plan      →  data      splits, labels and weights
        accept_boundary  →  features  columns before encoding
        accept_encoding  →  inputs    the arrays that the models read

    All three are kept in the store, since another process may get the next request.

    Args:
        folder: The site folder, which is only read.
        home: Where the site's model and checkpoints are.
        out: Where its alerts go.
        store: For what it prepares.
        threads: How many it may compute on.
    """

    def __init__(self, folder: Path, home: Path, out: Path, store: Store, threads: int) -> None:
        self.folder, self.home, self.out = folder, home, out
        self.store, self.threads = store, threads
        self.deployed = False
        self.sketch_key: bytes | None = None  # a deployed site's own

    @cached_property
    def spec(self) -> SiteSpec:
        return load_spec(self.folder)

    @property
    def ledger(self) -> Ledger:
        return self.store.get(_LEDGER, lambda: read_ledger(self.folder, self.spec))

    def accept_plan(self, job: Agree) -> None:
        self.store.put(_AGREED, job)

    @property
    def plan(self) -> RunPlan:
        return self.store.get(_AGREED).plan

    @property
    def since(self) -> float | None:
        """In scoring, the time from which rows are scored."""
        return self.store.get(_AGREED).since

    @property
    def config(self) -> Config:
        return self.plan.config

    @cached_property
    def data(self) -> SiteData:
        return SiteData(lambda: self.ledger, self.plan)

    def accept_boundary(self, boundary: Boundary) -> None:
        self.store.put(_BOUNDARY, boundary)

    @property
    def boundary(self) -> Boundary:
        return self.store.get(_BOUNDARY)

    def boundary_in(self, period: int) -> PeriodBoundary:
        period = self.plan.periods.view(period)
        return self.store.cached(_PERIOD_BOUNDARY.of(period), lambda: self.boundary.at(period))

    @cached_property
    def features(self) -> FeatureBuilder:
        return FeatureBuilder(self.data, self.store, self.boundary.born, self.since)

    def accept_encoding(self, encoding: Encoding) -> None:
        self.store.put(_ENCODING, encoding)

    @cached_property
    def inputs(self) -> ModelInputs:
        return ModelInputs(self.features, self.store.get(_ENCODING), self.store)
