"""The columns that a site's site.toml names."""

from fedgat_app.config import Config
from fedgat_app.data.ledger import Ledger, Table
from fedgat_app.features.column import Column, Features
from fedgat_app.features.wording import AMOUNT_NAME, TIME_NAME, Unit, Vocabulary

COMPARED = 4  # how many of a node table's first features are compared with linked rows'


class NamedColumn(Column):
    """One of the bank's own. Its template is its stored name, taken as it is."""

    @classmethod
    def called(cls, name: str) -> "NamedColumn":
        """Names match across sites whatever their letter case."""
        return cls(name.casefold(), Unit.AS_WRITTEN)

    @property
    def name(self) -> str:
        return self.template

    def title(self, words: Vocabulary) -> str:
        return words.spelt(self.name)


AMOUNT = NamedColumn(AMOUNT_NAME, Unit.AS_WRITTEN)
TIME = NamedColumn(TIME_NAME, Unit.MOMENT)


def named_features(ledger: Ledger, table: Table, config: Config) -> Features:
    """A table's own columns."""
    features = Features(len(table))
    features.add({NamedColumn.called(name): values for name, values in table.numbers.items()})
    if table is ledger.edges and ledger.amount is not None:
        features.add({AMOUNT: ledger.amount})
    if config.time_feature and table.time is not None:
        features.add({TIME: table.time})
    for name, category in table.categories.items():
        column = NamedColumn.called(name)
        features.categories[column.name], features.columns[column.name] = category, column
    return features


def compared_by_default(ledger: Ledger) -> list[str]:
    return [name.casefold() for name in ledger.nodes.numbers][:COMPARED]
