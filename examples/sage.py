"""A model of your own: fedgat train SITES --out RUN --set model=examples.sage:SAGE"""

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from fedgat_app.config import Config
from fedgat_app.models.batch import Batch, Reach
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.network import Network
from fedgat_app.models.shape import Shape


class SAGE(Network):
    """Each layer joins a node to the mean of its neighbours. Every kind of exchange works."""

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.reach = Reach(hops=config.layers, history=0, by_event=False)
        widths = [self.width] + [config.hidden_size] * (config.layers - 1)
        self.layers = nn.ModuleList(nn.Linear(2 * width, config.hidden_size) for width in widths)
        self.add_read_out(config.hidden_size)

    def layer(self, stage: int, earlier: list[Tensor], batch: Batch, drop: Dropout) -> Tensor:
        """[rows of the stage before, width] → [hop.size, hidden-size]."""
        x, hop = earlier[-1], batch.hops[stage - 1]
        src, dst = batch.placement.index(hop.other), batch.placement.index(hop.node)
        mean = scatter(x[src], dst, dim_size=hop.size, reduce="mean")
        return drop(self.layers[stage - 1](torch.cat([x[: hop.size], mean], dim=1)).relu())
