"""From the sites' descriptions to each one's frame: who exchanges, and where time is cut."""

from dataclasses import replace
from itertools import pairwise

from fedgat_app import __version__
from fedgat_app.config import Config
from fedgat_app.data.casting import parse_time
from fedgat_app.data.policy import Policy
from fedgat_app.data.splits import Periods, find_cuts
from fedgat_app.data.walks import blocks_for
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster
from fedgat_app.protocol.messages import CountTimes, Description, Frame
from fedgat_app.protocol.sums import COUNTS

Described = dict[str, Description]


def frames_for(
    roster: Roster, config: Config, sites: Described, labels: list[str] | None
) -> dict[str, Frame]:
    """`labels` are an earlier run's, if this one starts from it."""
    check_alike(sites)
    first = next(iter(sites.values()))
    if labels and _label_kind(labels) != _label_kind(first.labels):
        raise FedGATError(f"from: that run has other labels ({', '.join(labels)}).")
    partners = mutual({name: site.exchange for name, site in sites.items() if site.transfers})
    size = config.sketch_size if any(site.transfers for site in sites.values()) else 0
    blocks, block = blocks_for(size, sum(site.accounts for site in sites.values()))
    has_mail = config.shares_embeddings or (size and config.exchange != "none")
    return {
        name: Frame(
            config=config,
            members=list(sites),
            partners=partners.get(name, []) if has_mail else [],
            periods=periods,
            labels=labels or first.labels,
            derive=config.derived_features or not any(s.has_columns for s in sites.values()),
            sketch_blocks=blocks,
            sketch_block=block,
        )
        for name, periods in _periods(roster, config, sites).items()
    }


def mutual(rules: dict[str, bool | list[str]]) -> dict[str, list[str]]:
    """Each site's partners: those that it allows, and that allow it."""
    allows = {name: Policy(rule).allows for name, rule in rules.items()}
    return {a: [b for b in rules if a != b and allows[a](b) and allows[b](a)] for a in rules}


def _label_kind(labels: list[str]) -> str:
    """A single label may have any name. Several are matched by theirs."""
    return ", ".join(sorted(map(str.casefold, labels))) if len(labels) > 1 else "one column"


def check_alike(sites: Described) -> None:
    """Refuse sites that cannot train one model, naming two that differ."""
    for name, site in sites.items():
        if site.version != __version__:
            raise FedGATError(f"{name} runs fedgat {site.version}, the coordinator {__version__}.")
    clocks = {"date": "dates", "seconds": "numbers with a time-unit", "order": "bare numbers"}
    for what, of_site in {
        "labels on": {name: site.labelled for name, site in sites.items()},
        "as labels": {name: _label_kind(site.labels) for name, site in sites.items()},
        "times as": {name: clocks[site.clock] for name, site in sites.items() if site.clock},
    }.items():
        for (one, has), (other, differs) in pairwise(of_site.items()):
            if has != differs:
                raise FedGATError(f"{one} has {what} {has}, but {other} has {what} {differs}.")


def _periods(roster: Roster, config: Config, sites: Described) -> dict[str, Periods]:
    spans = [site.period for site in sites.values() if site.period]
    start, end = _hull(spans)
    longest = max((last - first for first, last in spans), default=0) or 1.0
    scored = sorted(site.scored_period for site in sites.values() if site.scored_period)
    disjoint = len(scored) > 1 and all(a[1] < b[0] for a, b in pairwise(scored))
    per_site = config.split == "per-site" or (config.split == "auto" and disjoint)
    if config.shares_embeddings and not per_site:  # the sites are then one graph, with its span
        longest = end - start or 1.0

    shared = None
    if config.train_until:
        shared, per_site = _cuts_by_hand(config, sites), False
    elif len(sites) == 1 and config.split != "random":
        shared = next(iter(sites.values())).own_cuts
    elif scored and not per_site and config.split != "random":
        shared = find_cuts(
            lambda edges: roster.ask(CountTimes(list(sites), edges)).sum[COUNTS],
            list(_hull(scored)),
            config.validation_share,
        )
    by_column = [site.column_cuts for site in sites.values() if site.column_cuts]

    def periods_of(name: str, site: Description) -> Periods:
        own_end = site.period[1] if site.period and per_site else end
        if site.has_split_column and config.split == "auto" and not config.train_until:
            cuts = site.column_cuts
            if not per_site and (cuts or _begins_after(site, by_column_cuts)):
                cuts = by_column_cuts
            window = cuts[0] - start if cuts and not per_site else longest
            return Periods("column", [*(cuts or [own_end] * 2), own_end], window or 1.0)
        if per_site and site.own_cuts:
            return Periods("per-site", [*site.own_cuts, own_end], longest)
        if shared and site.scored_period:
            return Periods("shared", [*shared, max(end, shared[1])], shared[0] - start or 1.0)
        if config.split in ("shared", "per-site") or config.train_until:
            raise FedGATError(
                f"{name} cannot be split by time: its labelled rows have no times, too few "
                "distinct ones, or ones that come before its transfers. Set split=random."
            )
        return Periods("random", [own_end] * 3, longest)

    by_column_cuts = [max(cuts) for cuts in zip(*by_column, strict=True)]
    periods = {name: periods_of(name, site) for name, site in sites.items()}
    # Partners exchange period by period, so all sites must agree on how many graphs there are.
    one_graph = all(p.ends[0] == p.ends[-1] for p in periods.values())
    return {name: replace(p, one_graph=one_graph) for name, p in periods.items()}


def _begins_after(site: Description, cuts: list[float]) -> bool:
    """Such a site has no cuts of its own, yet partners' training graphs must not see its rows."""
    return bool(cuts and site.scored_period and site.scored_period[0] > cuts[0])


def _hull(spans: list[list[float]]) -> tuple[float, float]:
    return min((s[0] for s in spans), default=0.0), max((s[1] for s in spans), default=0.0)


def _cuts_by_hand(config: Config, sites: Described) -> list[float]:
    site = next((site for site in sites.values() if site.scored_period), None)
    if site is None:
        raise FedGATError("train-until needs a time column in the table that has the labels.")
    texts = (config.train_until, config.validate_until)
    cuts = [parse_time(text, site.clock, site.time_unit) for text in texts]
    if not cuts[0] < cuts[1]:
        raise FedGATError("validate-until must be later than train-until.")
    return cuts
