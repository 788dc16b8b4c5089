"""Where each site's time is cut into training, validation and test: see docs/method.md."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST
from fedgat_app.data.overlap import EarlierSplit, split_differently_in, unmatched_in
from fedgat_app.data.splits import Periods, find_cuts
from fedgat_app.data.times import parse_time
from fedgat_app.errors import FedGATError
from fedgat_app.federation.roster import Roster
from fedgat_app.progress import Say
from fedgat_app.protocol.clear import Description
from fedgat_app.protocol.requests import CountTimes, MatchSplits, TryCuts

Described = dict[str, Description]


def periods_for(
    roster: Roster,
    config: Config,
    sites: Described,
    earlier: list[EarlierSplit],
    say: Say,
) -> dict[str, Periods]:
    """Each site's periods: by its `split` column, at shared cuts, at its own, or at random."""
    spans = [site.period for site in sites.values() if site.period]
    start, end = _hull(spans)
    per_site = cuts_per_site(config, sites)
    own_cuts = {name: site.own_cuts for name, site in sites.items()}
    shared = _shared_cuts(roster, config, sites, per_site)
    # Whether sites may leave the shared cuts, should those starve one of them.
    is_free = config.split == "auto" and not config.train_until and any(own_cuts.values())
    if shared and not config.train_until and (later := _after(earlier, shared, sites, end)):
        shared, is_free = later, False
    if starved := shared and _starved_by(shared, roster, config, sites):
        if is_free:
            per_site, shared, own_cuts = True, None, _cuts_by_period(roster, config, sites)
            say("The sites' books cover different periods, so they do not all share their cuts.")
        else:
            say(f"Warning: the cuts leave {', '.join(starved)} few rows or none in some period.")
    longest = max((last - first for first, last in spans), default=0) or 1.0
    if config.shares_embeddings and not per_site:  # the sites are then one graph, with its span
        longest = end - start or 1.0

    def periods_of(name: str, site: Description) -> Periods:
        own_end = site.period[1] if site.period and per_site else end
        if _goes_by_column(config, site):
            cuts = site.column_cuts if per_site else _shared_column_cuts(site, sites)
            window = cuts[0] - start if cuts and not per_site else longest
            return Periods("column", [*(cuts or [own_end] * 2), own_end], window or 1.0)
        if per_site and (cuts := own_cuts[name]):
            return Periods("per-site", [*cuts, max(own_end, cuts[1])], longest)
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
    _check_columns_agree(roster, sites, periods)
    by_pair = _draws_differ(roster, sites, periods)
    return {
        name: replace(p, one_graph=one_graph, rounded=sites[name].rounded, by_pair=by_pair)
        for name, p in periods.items()
    }


def cuts_per_site(config: Config, sites: Described) -> bool:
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
    if not roster.sums:
        return next(iter(sites.values())).own_cuts
    return find_cuts(
        lambda edges: roster.ask(CountTimes(list(sites), edges)).sum["counts"],
        list(_hull(scored)),
        config.validation_share,
    )


def _after(
    earlier: list[EarlierSplit], cuts: list[float], sites: Described, end: float
) -> list[float] | None:
    """The cuts moved up to an earlier run's, if those are later and the books go on past them.

    Otherwise the rows that it learnt from would be missing from validation and test.
    """
    each = [
        s.periods.ends[:TEST] for s in earlier if s.site in sites and s.periods.kind == "shared"
    ]
    moved = [max(times) for times in zip(cuts, *each, strict=True)]
    return moved if moved != cuts and moved[-1] < end else None


def _goes_by_column(config: Config, site: Description) -> bool:
    return site.has_split_column and config.split == "auto" and not config.train_until


def _starved_by(cuts: list[float], roster: Roster, config: Config, sites: Described) -> list[str]:
    """The sites that these cuts leave too few rows in some period."""
    if len(sites) == 1:
        return []
    answers = roster.ask(TryCuts(cuts, config.validation_share)).clear
    return [
        name for name, site in sites.items() if answers[name] and not _goes_by_column(config, site)
    ]


def _cuts_by_period(
    roster: Roster, config: Config, sites: Described
) -> dict[str, list[float] | None]:
    """The middle site's cuts for all whom they suit, and their own for the rest.

    Counting times again without the rest would show the coordinator theirs, by subtraction.
    """
    each = sorted(site.own_cuts for site in sites.values() if site.own_cuts)
    middle = each[(len(each) - 1) // 2]
    starved = roster.ask(TryCuts(middle, config.validation_share)).clear
    return {
        name: middle if site.scored_period and not starved[name] else site.own_cuts
        for name, site in sites.items()
    }


def _matched(
    roster: Roster, sites: Described, periods: dict[str, Periods], kind: str
) -> NDArray[np.int64]:
    """The summed sketch of the labelled transfers among the sites that split in this way."""
    alike = [n for n, site in sites.items() if site.labelled == "edges" and periods[n].kind == kind]
    if len(alike) < 2:
        return np.zeros((1, 1), np.int64)
    return roster.ask(MatchSplits(alike)).sum["counts"]


def _check_columns_agree(roster: Roster, sites: Described, periods: dict[str, Periods]) -> None:
    if count := split_differently_in(_matched(roster, sites, periods, "column")):
        raise FedGATError(
            f"The sites' `split` columns disagree on about {count:,} of the transfers between "
            "them, so one would be tested on what another trained on. Make them agree, or set "
            "split=shared."
        )


def _draws_differ(roster: Roster, sites: Described, periods: dict[str, Periods]) -> bool:
    """Whether two banks' copies of a transfer could fall in different random splits."""
    return unmatched_in(_matched(roster, sites, periods, "random")) > 0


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
