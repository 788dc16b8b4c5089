"""Where each site's time is cut into training, validation and test: see docs/method.md."""

from dataclasses import replace
from itertools import pairwise

from fedgat_app.config import Config
from fedgat_app.data.casting import parse_time
from fedgat_app.data.splits import Periods, find_cuts
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster
from fedgat_app.protocol.messages import CountTimes, Description
from fedgat_app.protocol.sums import COUNTS

Described = dict[str, Description]


def periods_for(roster: Roster, config: Config, sites: Described) -> dict[str, Periods]:
    spans = [site.period for site in sites.values() if site.period]
    start, end = _hull(spans)
    per_site = _cuts_per_site(config, sites)
    longest = max((last - first for first, last in spans), default=0) or 1.0
    if config.shares_embeddings and not per_site:  # the sites are then one graph, with its span
        longest = end - start or 1.0
    shared = _shared_cuts(roster, config, sites, per_site)

    def periods_of(name: str, site: Description) -> Periods:
        own_end = site.period[1] if site.period and per_site else end
        if site.has_split_column and config.split == "auto" and not config.train_until:
            cuts = site.column_cuts if per_site else _shared_column_cuts(site, sites)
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

    periods = {name: periods_of(name, site) for name, site in sites.items()}
    # Partners exchange period by period, so all sites must agree on how many graphs there are.
    one_graph = all(p.ends[0] == p.ends[-1] for p in periods.values())
    return {name: replace(p, one_graph=one_graph) for name, p in periods.items()}


def _cuts_per_site(config: Config, sites: Described) -> bool:
    """By default, where no two sites' scored rows overlap in time, as on Elliptic."""
    if config.split != "auto" or config.train_until:
        return config.split == "per-site"
    scored = sorted(site.scored_period for site in sites.values() if site.scored_period)
    return len(scored) > 1 and all(a[1] < b[0] for a, b in pairwise(scored))


def _shared_cuts(
    roster: Roster, config: Config, sites: Described, per_site: bool
) -> list[float] | None:
    scored = [site.scored_period for site in sites.values() if site.scored_period]
    if config.train_until:
        return _cuts_by_hand(config, sites)
    if config.split == "random" or per_site or not scored:
        return None
    if len(sites) == 1:
        return next(iter(sites.values())).own_cuts
    return find_cuts(
        lambda edges: roster.ask(CountTimes(list(sites), edges)).sum[COUNTS],
        list(_hull(scored)),
        config.validation_share,
    )


def _shared_column_cuts(site: Description, sites: Described) -> list[float] | None:
    """The latest of the cuts that the sites' `split` columns make, if they apply to this site."""
    each = [other.column_cuts for other in sites.values() if other.column_cuts]
    cuts = [max(times) for times in zip(*each, strict=True)]
    # A site that begins later has no cuts, yet partners' training graphs must not see its rows.
    begins_later = cuts and site.scored_period and site.scored_period[0] > cuts[0]
    return cuts if site.column_cuts or begins_later else None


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
