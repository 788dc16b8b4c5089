"""What the federation has settled for one site, before any column is computed."""

from dataclasses import dataclass, field

from fedgat_app.config import Config
from fedgat_app.data.overlap import EarlierSplit
from fedgat_app.data.splits import Periods


@dataclass(frozen=True)
class RunPlan:
    """One site's plan. Its model.json stores it, under "frame"."""

    config: Config
    members: list[str]
    partners: list[str]  # the members that this site exchanges with
    periods: Periods  # this site's
    labels: list[str]
    derive: bool  # whether columns are derived from the books, beyond walk sketches
    sketch_blocks: int
    sketch_block: int  # columns in each
    other_periods: dict[str, Periods] = field(default_factory=dict)  # members' that cut otherwise
    earlier: list[EarlierSplit] = field(default_factory=list)  # of the runs that it starts from
    compared: list[str] | None = None  # the features set against linked rows'; None: the first few
