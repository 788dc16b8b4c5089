"""A site's columns before encoding, for each period. Each is built once, on first use."""

import numpy as np

from fedgat_app.arrays import NO_ONE, Flags, Floats
from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST, TRAIN, VALIDATION, Ledger
from fedgat_app.data.site_data import SiteData
from fedgat_app.data.splits import PeriodOf, transfer_periods
from fedgat_app.features import events as ev
from fedgat_app.features.catalogue import ACCOUNT_FAMILIES, ROW_FAMILIES
from fedgat_app.features.column import Column, Derived, Features
from fedgat_app.features.family import AccountSource, RowSource
from fedgat_app.features.named import compared_by_default, named_features
from fedgat_app.features.row_groups import row_groups
from fedgat_app.storage.store import Key, Lifetime, Store

SKETCHES = Key[Derived]("sketches")  # by period. They take mail, so a job puts them there
_EVENTS = Key[ev.EventLog]("events")
_DERIVED = Key[Derived]("derived", Lifetime.UNENCODED)  # by period
_CONTEXT = Key[Features]("context", Lifetime.UNENCODED)


def all_events(store: Store, ledger: Ledger, config: Config) -> ev.EventLog:
    """The events of the whole books. They need no plan, so a site can describe its graph."""
    return store.get(_EVENTS, lambda: _events_of(ledger, by_depth=not config.shares_embeddings))


def _events_of(ledger: Ledger, *, by_depth: bool) -> ev.EventLog:
    """All of a ledger's transfers and links. `by_depth` is as in `transfer_events`."""
    nodes, node_time = ledger.nodes, ledger.nodes.time_or_blank()
    transfers = ev.transfer_events(
        ledger.source,
        ledger.target,
        time=ledger.edges.time,
        amount=ledger.amount,
        node_time=node_time,
        by_depth=by_depth,
    )
    links = ev.link_events(ledger.links.values(), node_time, nodes.keys)
    return ev.merged(transfers, links, nodes.keys)


class FeatureBuilder:
    """The three tables that a model reads: nodes, transfers, and the scored rows' context.

    Args:
        data: The site's books and plan.
        store: Where what is built is kept.
        born: The first period of each node, by its owner's books.
        since: In scoring, the time before which every label may be read.
    """

    def __init__(self, data: SiteData, store: Store, born: PeriodOf, since: float | None) -> None:
        self.data, self.born = data, born
        self._store, self._since = store, since

    @property
    def compared(self) -> list[str]:
        """The features that are set against linked rows'."""
        chosen = self.data.plan.compared
        return compared_by_default(self.data.ledger) if chosen is None else chosen

    def transfers(self, period: int) -> Flags:
        """The transfers that exist at the end of a period."""
        return transfer_periods(self.data.ledger, self.data.plan.periods, self.born) <= period

    def events(self, period: int) -> ev.EventLog:
        """The events that exist at the end of a period."""
        events = all_events(self._store, self.data.ledger, self.data.config)
        if self.data.plan.periods.view(period) == TEST:
            return events
        transfer_exists = np.append(self.transfers(period), False)[events.edge]
        link_exists = (events.edge == NO_ONE) & (self.born[events.node] <= period)
        return events[transfer_exists | link_exists]

    def nodes(self, period: int) -> Features:
        """Each node's own columns, and those derived from the books at the end of a period."""
        ledger, period = self.data.ledger, self.data.plan.periods.view(period)
        features = named_features(ledger, ledger.nodes, self.data.config)
        return features.add(self._store.get(_DERIVED.of(period), lambda: self._derive(period)))

    def edges(self) -> Features:
        return named_features(self.data.ledger, self.data.ledger.edges, self.data.config)

    def context(self) -> Features:
        """Each scored row's past."""
        if not self.data.plan.derive:
            return Features(len(self.data.ledger.rows))
        return self._store.get(_CONTEXT, self._derive_context)

    def from_own_events(self, events: ev.EventLog, count: int) -> Features:
        """For `count` made-up nodes with these events: the columns that need nothing else."""
        source = AccountSource(self.data.ledger, self.data.plan, events, count, sketches={})
        features = Features(count)
        for family in ACCOUNT_FAMILIES:
            if family.FROM_OWN_EVENTS:
                features.add(family.compute(source))
        return features

    def _derive(self, period: int) -> Derived:
        ledger, plan = self.data.ledger, self.data.plan
        sketches = self._store.get(SKETCHES.of(period)) if plan.sketch_blocks else {}
        source = AccountSource(ledger, plan, self.events(period), len(ledger.nodes), sketches)
        derived: dict[Column, Floats] = {}
        for family in ACCOUNT_FAMILIES:
            derived |= family.compute(source)
        return derived

    def _derive_context(self) -> Features:
        ledger, plan = self.data.ledger, self.data.plan
        groups = row_groups(ledger, plan.config)
        source = RowSource(ledger, plan, groups, self._usable_labels(), self.compared)
        features = Features(len(ledger.rows))
        for family in ROW_FAMILIES:
            features.add(family.compute(source))
        return features

    def _usable_labels(self) -> Flags:
        """The rows whose labels may enter other rows' columns."""
        split, time = self.data.split, self.data.ledger.rows.time
        if time is None:
            return split == TRAIN
        if self._since is not None:
            return time < self._since
        # A validation label counts only where no training row can see it.
        is_late = time >= self.data.plan.periods.ends[TRAIN]
        return (split == TRAIN) | ((split == VALIDATION) & is_late)
