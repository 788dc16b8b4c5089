"""The sizes that a network takes from the data."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    """The columns of an encoded matrix: numbers first, then categories."""

    numbers: int = 0
    # With bins, a number is its position among them, from 0 to its count here; a blank is -1.
    # Without, numbers are standardised.
    bins: list[int] = field(default_factory=list)
    categories: list[int] = field(default_factory=list)  # how many codes each has

    @property
    def columns(self) -> int:
        return self.numbers + len(self.categories)


@dataclass(frozen=True)
class Shape:
    """What the federation's data fixes about a network."""

    nodes: Layout
    edges: Layout = field(default_factory=Layout)
    rows: list[Layout] = field(default_factory=list)  # a scored row's matrices, side by side
    labels: int = 1
    ends: int = 1  # 1 where nodes are scored, 2 where transfers are
    mean_log_degree: float = 1.0
