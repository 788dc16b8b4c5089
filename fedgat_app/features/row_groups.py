"""Which scored rows belong together: those with the same link, payer, payee or pair."""

import numpy as np
import pandas as pd

from fedgat_app.arrays import NO_ONE, Index
from fedgat_app.config import Config
from fedgat_app.data.ledger import Ledger

PAIR, PAYER, PAYEE = TRANSFER_KEYS = ("payer and payee", "payer", "payee")


def row_groups(ledger: Ledger, config: Config) -> dict[str, Index]:
    """For each key, each row's group, or NO_ONE."""
    if ledger.labelled == "nodes":
        return {key.casefold(): group for key, group in ledger.links.items()}
    source, target = ledger.source, ledger.target
    pair = pd.factorize(source * (len(ledger.nodes) + 1) + target)[0]
    groups = {PAIR: np.where((source == NO_ONE) | (target == NO_ONE), NO_ONE, pair)}
    # Both banks know all of a pair's past, but only its own knows an account's. With embeddings
    # exchanged, that comes from the owner instead, and both banks compute the same.
    if not config.shares_embeddings:
        groups |= {PAYER: source, PAYEE: target}
    return groups
