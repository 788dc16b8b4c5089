"""From the sites' descriptions to each one's plan: what it computes, and with whom."""

from itertools import pairwise

from fedgat_app import __version__
from fedgat_app.config import Config
from fedgat_app.data.ledger import TEST
from fedgat_app.data.plan import RunPlan
from fedgat_app.data.policy import Policy
from fedgat_app.data.splits import Periods
from fedgat_app.errors import FedGATError
from fedgat_app.features.catalogue import compared_in
from fedgat_app.features.walks import accounts_to_sketch, blocks_for
from fedgat_app.federation.earlier import EarlierRun
from fedgat_app.federation.periods import Described


def plans_for(
    config: Config, sites: Described, periods: dict[str, Periods], earlier: EarlierRun | None
) -> dict[str, RunPlan]:
    first = next(iter(sites.values()))
    labels, compared, splits = first.labels, None, []
    derive = config.derived_features or not any(site.has_columns for site in sites.values())
    if earlier:  # the weights expect the labels and derived columns that they were trained on
        labels, derive, compared = earlier.labels, earlier.derive, compared_in(earlier.encoding)
        splits = earlier.splits(sites)
    if _label_kind(labels) != _label_kind(first.labels):
        raise FedGATError(f"from: that run has other labels ({', '.join(labels)}).")
    rules = {name: site.exchange for name, site in sites.items() if site.transfers and site.vectors}
    partners = closed_groups(mutual(rules))
    size = config.sketch_size if any(site.transfers for site in sites.values()) else 0
    owned, named = zip(*((s.accounts, s.topology.nodes) for s in sites.values()), strict=True)
    blocks, block = blocks_for(size, accounts_to_sketch(owned, named))
    has_mail = config.shares_embeddings or (size and config.exchange != "none")
    return {
        name: RunPlan(
            config=config,
            members=list(sites),
            partners=partners.get(name, []) if has_mail else [],
            periods=own,
            labels=labels,
            derive=derive,
            sketch_blocks=blocks,
            sketch_block=block,
            other_periods=_cut_otherwise(own, periods) if first.labelled == "edges" else {},
            earlier=splits,
            compared=compared,
        )
        for name, own in periods.items()
    }


def _cut_otherwise(own: Periods, periods: dict[str, Periods]) -> dict[str, Periods]:
    return {
        name: other
        for name, other in periods.items()
        if other.kind != own.kind or (own.by_time and other.ends[:TEST] != own.ends[:TEST])
    }


def mutual(rules: dict[str, bool | list[str]]) -> dict[str, list[str]]:
    """Each site's partners: those that it allows, and that allow it."""
    allows = {name: Policy(rule).allows for name, rule in rules.items()}
    return {a: [b for b in rules if a != b and allows[a](b) and allows[b](a)] for a in rules}


def closed_groups(willing: dict[str, list[str]]) -> dict[str, list[str]]:
    """Each site's partners, in groups where every site is willing with every other.

    What a site sends is computed from what it received, so it would otherwise pass one partner's
    vectors on to a site that the partner excludes. The most willing sites are placed first.
    """
    groups: list[list[str]] = []
    for site in sorted(willing, key=lambda site: -len(willing[site])):
        group = next((g for g in groups if set(g) <= set(willing[site])), None)
        if group is None:
            groups.append([site])
        else:
            group.append(site)
    return {site: sorted(set(group) - {site}) for group in groups for site in group}


def kept_apart(site: str, others: list[str]) -> str:
    return (
        f"{site} does not exchange with {', '.join(others)}: vectors would pass on to a site that "
        "their owner's [policy] excludes."
    )


def exchange_remarks(config: Config, sites: Described, plans: dict[str, RunPlan]) -> list[str]:
    """Why some sites exchange less than the settings or their own `exchange` would suggest."""
    if config.exchange == "none" or len(sites) == 1:
        return []
    remarks = []
    willing = mutual({name: site.exchange for name, site in sites.items() if site.transfers})
    if barred := [name for name in willing if willing[name] and not sites[name].vectors]:
        remarks.append(
            f"No exchange at {', '.join(barred)}: sketches and embeddings need `vectors = true` "
            "under [policy]."
        )
    if any(plan.partners for plan in plans.values()):
        for name in sorted(willing.keys() - set(barred)):
            if left := sorted(set(willing[name]) - {*barred, *plans[name].partners}):
                remarks.append(kept_apart(name, left))
    silent = [name for name in sites if not willing.get(name)]
    if config.exchange != "auto" and silent:
        remarks.append(
            f"No exchange at {', '.join(silent)}: it takes two sites whose [policy] allows it."
        )
    return remarks


def _label_kind(labels: list[str]) -> str:
    """A single label may have any name. Several are matched by theirs."""
    return ", ".join(sorted(map(str.casefold, labels))) if len(labels) > 1 else "one column"


def check_alike(sites: Described) -> None:
    """Refuse sites that cannot train one model, naming two that differ."""
    for name, site in sites.items():
        if site.version != __version__:
            raise FedGATError(f"{name} runs fedgat {site.version}, the coordinator {__version__}.")
    clocks = {"date": "dates", "seconds": "numbers with a time-unit", "order": "bare numbers"}
    facts: dict[str, dict[str, str]] = {
        "labels on": {name: site.labelled for name, site in sites.items()},
        "as labels": {name: _label_kind(site.labels) for name, site in sites.items()},
        "times as": {name: clocks[site.clock] for name, site in sites.items() if site.clock},
    }
    for what, of_site in facts.items():
        for (one, has), (other, differs) in pairwise(of_site.items()):
            if has != differs:
                raise FedGATError(f"{one} has {what} {has}, but {other} has {what} {differs}.")
