"""Scoring as a short federated run: the same exchange as in training, on today's books."""

from collections.abc import Callable
from dataclasses import replace

from fedgat_app.data.ledger import TEST
from fedgat_app.data.times import parse_time
from fedgat_app.errors import FedGATError
from fedgat_app.features.encoding import Encoding
from fedgat_app.features.walks import accounts_to_sketch, blocks_for
from fedgat_app.federation.planning import closed_groups, kept_apart, mutual
from fedgat_app.federation.preparation import agree_and_sketch
from fedgat_app.federation.roster import Roster
from fedgat_app.protocol.requests import Encode, Resume, RunPlan, Score, Standing


def run_scoring(
    roster: Roster,
    models: dict[str, tuple[RunPlan, Encoding]],
    *,
    since: str | None,
    top: int | None,
    say: Callable[[str], None],
) -> None:
    """Have each site write its alerts. Its counts and figures stay with them."""
    roster.form_group(roster.sites, masked=True, sums=False)
    sites: dict[str, Standing] = roster.ask(Resume()).clear
    trained_with = {name: set(frame.partners) for name, (frame, _) in models.items()}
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
    latest = max((site.latest for site in sites.values() if site.latest is not None), default=None)

    owned, named = zip(*((site.accounts, site.nodes) for site in sites.values()), strict=True)
    frames, accounts = {}, accounts_to_sketch(owned, named)
    for name, (frame, _) in models.items():
        ends = frame.periods.ends
        newest = sites[name].latest if frame.periods.kind == "per-site" else latest
        end = ends[TEST] if newest is None else max(ends[TEST], newest)
        ends = [end] * 3 if frame.periods.one_graph else [*ends[:TEST], end]
        # The books may have grown a great deal since training.
        blocks, block = blocks_for(frame.sketch_blocks * frame.sketch_block, accounts)
        frames[name] = replace(
            frame,
            sketch_blocks=blocks,
            sketch_block=block,
            # A model that was trained on a GPU must score on a machine without one.
            config=replace(frame.config, device="cpu" if frame.config.device == "cpu" else "auto"),
            partners=partners[name],
            periods=replace(frame.periods, ends=ends),
        )
    start = None
    if since is not None:
        site = next((site for site in sites.values() if site.clock), None)
        if site is None:
            raise FedGATError("--since needs a `time` column in site.toml.")
        start = parse_time(since, site.clock, site.time_unit)
    agree_and_sketch(roster, frames, [TEST], say, start)
    roster.ask({name: Encode(encoding) for name, (_, encoding) in models.items()})
    roster.ask(Score(top))
