"""ST-GAT, Eq. 8 to 14: attention over neighbours beside a GRU over each node's history."""

import torch
from torch import Tensor, nn

from fedgat_app.config import Config
from fedgat_app.models.attention import Attention
from fedgat_app.models.batch import Batch, Reach
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.history import HistoryEncoder
from fedgat_app.models.network import Network
from fedgat_app.models.shape import Shape


class STGAT(Network):
    """The last stage is [spatial ‖ temporal], or whichever of the two is switched on."""

    allows_bfloat16 = allows_recording = True

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.reach = Reach(config.layers * config.attention, config.history * config.gru, False)
        self.attend = nn.ModuleList(
            Attention(
                config.hidden_size if layer else self.width,
                config.hidden_size,
                heads=config.heads,
                head_size=config.head_size,
            )
            for layer in range(self.reach.hops)
        )
        if config.gru:
            # The paper's event is its decayed amount alone.
            event_width = self.event_width if config.derived_features else 1
            self.history = HistoryEncoder(self.width, event_width, config.gru_size)
        self.add_read_out(config.hidden_size * config.attention + config.gru_size * config.gru)

    def layer(self, stage: int, earlier: list[Tensor], batch: Batch, drop: Dropout) -> Tensor:
        parts = []
        if self.attend:
            parts.append(drop(self.attend[stage - 1](earlier[-1], batch.hops[stage - 1])))
        if batch.history is not None and stage == self.stages[-1]:
            events = batch.history.events
            vectors = (
                self.event_vectors(events) if self.config.derived_features else events.x[:, :1]
            )
            parts.append(self.history(earlier[0], vectors, batch.history, batch.targets))
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
