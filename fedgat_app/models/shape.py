"""The sizes that a network takes from the data."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    """The columns of an encoded matrix: numbers first, then categories.

    Attributes:
        numbers: How many columns are numbers.
        bins: Each number's count of bins. Its value is then a position from 0 to that count, or
            -1 for a blank. Empty where numbers are standardised instead.
        categories: Each category's count of codes.
    """

    numbers: int = 0
    bins: list[int] = field(default_factory=list)
    categories: list[int] = field(default_factory=list)

    @property
    def columns(self) -> int:
        return self.numbers + len(self.categories)


@dataclass(frozen=True)
class Shape:
    """What the federation's data fixes about a network.

    Attributes:
        nodes: A node's columns.
        edges: A transfer's columns.
        rows: A scored row's own columns, as matrices side by side.
        labels: How many logits a scored row has.
        ends: 1 where nodes are scored, 2 where transfers are.
        mean_log_degree: The mean of log(1 + degree), by which PNA scales its aggregates.
    """

    nodes: Layout
    edges: Layout = field(default_factory=Layout)
    rows: list[Layout] = field(default_factory=list)
    labels: int = 1
    ends: int = 1
    mean_log_degree: float = 1.0
