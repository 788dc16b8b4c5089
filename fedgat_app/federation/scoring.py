"""Scoring as a short federated run: the same exchange as in training, on today's books."""

from dataclasses import replace

from fedgat_app.data.ledger import TEST
from fedgat_app.data.plan import RunPlan
from fedgat_app.data.times import parse_time
from fedgat_app.errors import FedGATError
from fedgat_app.features.walks import accounts_to_sketch, blocks_for
from fedgat_app.federation.planning import closed_groups, kept_apart, mutual
from fedgat_app.federation.preparation import agree_and_sketch
from fedgat_app.federation.roster import Roster
from fedgat_app.progress import Say
from fedgat_app.protocol.clear import ScoringFacts
from fedgat_app.protocol.requests import Encode, OpenModel, Score


def run_scoring(roster: Roster, *, since: str | None, top: int | None, say: Say) -> None:
    """Have each site write its alerts. Its counts and figures stay with them."""
    prepare_scoring(roster, since, say)
    roster.ask(Score(top))


def prepare_scoring(roster: Roster, since: str | None, say: Say) -> None:
    """Have each site open its model, and get its books ready for it."""
    roster.form_group(roster.sites, masked=True, sums=False)
    sites: dict[str, ScoringFacts] = roster.ask(OpenModel()).clear
    partners = _partners_today(sites, say)
    plans = {name: _plan_today(site, partners[name], sites) for name, site in sites.items()}
    start = None
    if since is not None:
        timed = next((site for site in sites.values() if site.clock), None)
        if timed is None:
            raise FedGATError("--since needs a `time` column in site.toml.")
        start = parse_time(since, timed.clock, timed.time_unit)
    agree_and_sketch(roster, plans, [TEST], say, start)
    roster.ask({name: Encode(site.encoding) for name, site in sites.items()})


def _partners_today(sites: dict[str, ScoringFacts], say: Say) -> dict[str, list[str]]:
    """Those that each site trained with, as far as they are here and still willing."""
    trained_with = {name: set(site.plan.partners) for name, site in sites.items()}
    rules = {name: site.exchange if trained_with[name] else False for name, site in sites.items()}
    if barred := [name for name, rule in rules.items() if rule and not sites[name].vectors]:
        raise FedGATError(
            "The model was trained with sketches or embeddings, which need `vectors = true` under "
            f"[policy] at {', '.join(barred)}. Add that, or `exchange = false` to score without."
        )
    willing = mutual(rules)
    partners = closed_groups({n: [p for p in willing[n] if p in trained_with[n]] for n in sites})
    for name in sites:
        if apart := sorted(trained_with[name].intersection(willing[name]) - set(partners[name])):
            say(f"Warning: {kept_apart(name, apart)} Its scores are not what they were.")
    if gone := sorted({p for name in sites for p in trained_with[name] - set(willing[name])}):
        say(
            f"Warning: the model was trained with exchange, but {', '.join(gone)} did not take "
            "part now. Their accounts count as outside the federation, so patterns through "
            "them are missed."
        )
    return partners


def _plan_today(site: ScoringFacts, partners: list[str], sites: dict[str, ScoringFacts]) -> RunPlan:
    """The plan that a site trained under, with its last period stretched to the books' end."""
    plan, periods = site.plan, site.plan.periods
    on_one_clock = [site] if periods.kind == "per-site" else list(sites.values())
    end = max([periods.ends[TEST], *(s.latest for s in on_one_clock if s.latest is not None)])
    ends = [end] * 3 if periods.one_graph else [*periods.ends[:TEST], end]

    # The books may have grown a great deal since training.
    owned, named = [s.accounts for s in sites.values()], [s.nodes for s in sites.values()]
    size = plan.sketch_blocks * plan.sketch_block
    blocks, block = blocks_for(size, accounts_to_sketch(owned, named))
    # A model that was trained on a GPU must score on a machine without one.
    device = "cpu" if plan.config.device == "cpu" else "auto"
    return replace(
        plan,
        config=replace(plan.config, device=device),
        partners=partners,
        periods=replace(periods, ends=ends),
        sketch_blocks=blocks,
        sketch_block=block,
    )
