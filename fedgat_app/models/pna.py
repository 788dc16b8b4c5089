"""PNA for directed multigraphs (Corso et al., 2020; Egressy et al., 2024).

    m_e  = ReLU(W_j h_j + W_k h_k + W_e e), for each event e of node j with counterparty k
    h_j ← LayerNorm(h_j + ReLU(U [h_j ‖ ⊕ incoming m_e ‖ ⊕ outgoing m_e]))

⊕ is mean, minimum, maximum and deviation, each scaled three ways by degree. An event carries
its port number, which tells parallel transfers from transfers with different counterparties.
"""

import numpy as np
from torch import Tensor, nn
from torch_geometric.nn.aggr import MultiAggregation

from fedgat_app.config import Config
from fedgat_app.models.batch import Batch, Hop, Placement, Reach
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.graph import EVENT_COLUMNS
from fedgat_app.models.linear import Linear
from fedgat_app.models.network import Network
from fedgat_app.models.shape import Shape

AGGREGATORS = ["mean", "min", "max", "std"]
DIRECTION = EVENT_COLUMNS.index("direction")


class PNALayer(nn.Module):
    """One layer, from `width` columns to `size`."""

    def __init__(self, width: int, event_width: int, size: int, mean_log_degree: float) -> None:
        super().__init__()
        self.mean_log_degree = mean_log_degree
        self.message_size = message = max(size // 2, 1)
        # Each direction has its own half of the message weights.
        self.of_node = Linear(width, 2 * message)
        self.of_other = Linear(width, 2 * message, bias=False)
        self.of_event = Linear(event_width, 2 * message, bias=False)
        self.aggregate = MultiAggregation(AGGREGATORS)
        self.update = Linear(2 * 3 * len(AGGREGATORS) * message, size)
        self.root = Linear(width, size, bias=False)
        self.norm = nn.LayerNorm(size)

    def forward(self, x: Tensor, events: Tensor, hop: Hop, drop: Dropout) -> Tensor:
        """x [rows before, width] and events [messages, event_width] → [hop.size, size]."""
        if "sides" not in hop.layouts:
            hop.layouts["sides"] = self._sides(hop, Placement(x.device, x.dtype))
        node, other, event, scalers = hop.layouts["sides"]
        own = x[: hop.size]
        by_side = (-1, self.message_size)  # the shape that gives each side a row
        messages = self.of_node(own).view(by_side).index_select(0, node)
        messages += self.of_other(x).view(by_side).index_select(0, other)
        messages += self.of_event(events).view(by_side).index_select(0, event)
        pooled = self.aggregate(messages.relu_(), node, dim_size=2 * hop.size)
        scaled = (pooled.unsqueeze(1) * scalers).view(hop.size, self.update.in_features)
        change = drop((self.update(scaled) + self.root(own)).relu_())
        if own.shape != change.shape:  # a first layer that changes the width has no residual
            return self.norm(change)
        return self.norm(own + change)

    def _sides(self, hop: Hop, placement: Placement) -> tuple[Tensor, ...]:
        """Each message's row by node, counterparty and event, and each side's degree scalers.

        Row 2j is node j's incoming side and row 2j + 1 its outgoing side.
        """
        assert hop.events is not None
        side = (hop.events.x[:, DIRECTION] > 0).cpu().numpy()
        node = 2 * hop.node + side
        degree = np.maximum(np.bincount(node, minlength=2 * hop.size), 1)
        amplify = np.log1p(degree) / self.mean_log_degree
        scalers = np.stack([np.ones_like(amplify), amplify, 1 / amplify], axis=1)
        rows = (node, 2 * hop.other + side, 2 * np.arange(len(side)) + side)
        return *map(placement.index, rows), placement.values(scalers[:, :, None])


class PNA(Network):
    """`layers` PNA layers, with a message for every event."""

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.reach = Reach(hops=config.layers, history=0, by_event=True)
        size = config.hidden_size
        self.layers = nn.ModuleList(
            PNALayer(size if layer else self.width, self.event_width, size, shape.mean_log_degree)
            for layer in range(config.layers)
        )
        self.add_read_out(size)

    def layer(self, stage: int, earlier: list[Tensor], batch: Batch, drop: Dropout) -> Tensor:
        """[rows of the stage before, width] → [hop.size, hidden-size]."""
        hop = batch.hops[stage - 1]
        assert hop.events is not None
        return self.layers[stage - 1](earlier[-1], self.event_vectors(hop.events), hop, drop)
