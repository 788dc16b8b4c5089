"""Whether an account is the site's own. Of another bank's, the books show only a part."""

import numpy as np

from fedgat_app.features.column import Column, Derived
from fedgat_app.features.family import AccountColumn, AccountSource


class HeldHere(AccountColumn):
    @classmethod
    def compute(cls, source: AccountSource) -> Derived:
        if not source.derives_from_transfers:
            return {}
        return {HELD_HERE: np.where(np.arange(source.count) < source.ledger.owned, 1, np.nan)}

    @classmethod
    def catalogue(cls, keys: list[str]) -> list[Column]:
        return [HELD_HERE]


HELD_HERE = HeldHere("held at this site")
