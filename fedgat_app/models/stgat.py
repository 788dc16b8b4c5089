"""ST-GAT, Eq. 8 to 14: attention over neighbours beside a GRU over each node's history."""

from torch import Tensor, nn

from fedgat_app.config import Config
from fedgat_app.models.attention import Attention
from fedgat_app.models.batch import Batch, Reach
from fedgat_app.models.column_vectors import side_by_side
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.history import HistoryEncoder
from fedgat_app.models.network import Network
from fedgat_app.models.shape import Shape


class STGAT(Network):
    """The last stage is [spatial ‖ temporal], or whichever of the two is switched on."""

    allows_bfloat16 = True
    allows_recording = True

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.reach = Reach(
            hops=config.layers if config.attention else 0,
            history=config.history if config.gru else 0,
            by_event=False,
        )
        self.attend = nn.ModuleList(  # the attention layers. Stored weights go by this name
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
        spatial = config.hidden_size if config.attention else 0
        temporal = config.gru_size if config.gru else 0
        self.add_read_out(spatial + temporal)

    def layer(self, stage: int, earlier: list[Tensor], batch: Batch, drop: Dropout) -> Tensor:
        """[rows before, width] → [hop.size, hidden-size], and gru-size more in the last stage."""
        parts = []
        if self.attend:
            parts.append(drop(self.attend[stage - 1](earlier[-1], batch.hops[stage - 1])))
        if batch.history is not None and stage == self.stages[-1]:
            events = batch.history.events
            if self.config.derived_features:
                vectors = self.event_vectors(events)
            else:
                vectors = events.x[:, :1]  # the decayed amount
            parts.append(self.history(earlier[0], vectors, batch.history, batch.targets))
        return side_by_side(parts)
