"""From the sites' descriptions to each one's frame: what it computes, and with whom."""

from itertools import pairwise

from fedgat_app import __version__
from fedgat_app.config import Config
from fedgat_app.data.policy import Policy
from fedgat_app.data.walks import accounts_to_sketch, blocks_for
from fedgat_app.errors import FedGATError
from fedgat_app.federation.periods import Described, periods_for
from fedgat_app.federation.roster import Roster
from fedgat_app.protocol.messages import Frame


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
    owned, named = zip(*((s.accounts, s.topology.nodes) for s in sites.values()), strict=True)
    blocks, block = blocks_for(size, accounts_to_sketch(owned, named))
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
        for name, periods in periods_for(roster, config, sites).items()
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
