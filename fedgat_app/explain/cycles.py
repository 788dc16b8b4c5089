"""From the sketches' estimates of cycles to one that an analyst can be told of."""

import math

from fedgat_app.data.plan import RunPlan
from fedgat_app.explain.findings import OnCycle, Reason
from fedgat_app.explain.statements import Statements
from fedgat_app.features.column import Features
from fedgat_app.features.families.walk_counts import CYCLE_LENGTHS, ROUND_TRIPS, chains, cycles

SURE = 4  # deviations of a sketch's noise


def shortest_cycle(
    account: int, features: Features, statements: Statements, plan: RunPlan
) -> Reason | None:
    """The shortest long cycle that these books confirm, or that only the partners' can hold."""
    ledger = statements.ledger
    for length in CYCLE_LENGTHS[1:]:
        estimate = features.values(cycles(length))[account]
        if not estimate > 0.5:  # or blank, for a hub
            continue
        if transfers := statements.cycle(account, length):
            leaves = bool((ledger.source[transfers] >= ledger.owned).any())
            return Reason(OnCycle(length, leaves_bank=leaves, is_estimate=False), transfers)
        # A sketch also counts a walk out to a mutual payee, round its own cycle, and back.
        has_detour = length > 4 and features.values(ROUND_TRIPS)[account] > 0.5
        is_sure = estimate > SURE * _noise(account, length, features, statements, plan)
        if plan.partners and is_sure and not has_detour:
            return Reason(OnCycle(length, leaves_bank=True, is_estimate=True))
    return None


def _noise(
    account: int, length: int, features: Features, statements: Statements, plan: RunPlan
) -> float:
    """The estimate's deviation. Each pair of a walk in and a walk out adds a variance of 1 / k."""
    hops_in = max(length // 2, 2)
    walks_in = features.values(chains(hops_in, "in"))[account]
    if length - hops_in > 1:
        walks_out = features.values(chains(length - hops_in, "out"))[account]
    else:
        walks_out = len(statements.of(account))  # at least the number of its payees
    return math.sqrt(walks_in * walks_out / (plan.sketch_blocks * plan.sketch_block))
