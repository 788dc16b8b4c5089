"""A network as a sequence of stages: embed, layer 1 ... layer L, read out.

No stage mixes rows except along edges. So between stages a remote node's row can be replaced by
its owner's value, and the sites together compute what one pooled graph would.
"""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from fedgat_app.config import Config
from fedgat_app.models.batch import Batch, Events, Reach
from fedgat_app.models.columns import Columns, PiecewiseColumns
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.graph import EVENT_COLUMNS
from fedgat_app.models.linear import Linear
from fedgat_app.models.shape import Shape

Replace = Callable[[int, Tensor], Tensor]  # (stage, its rows) → the rows to go on with


class Network(nn.Module):
    """Subclasses set `reach`, write `layer`, and end `__init__` with `add_read_out`."""

    reach: Reach
    allows_bfloat16 = False
    allows_recording = False  # as a CUDA graph: no step of it may wait for a result

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        self.node_columns, self.edge_columns = Columns(shape.nodes), Columns(shape.edges)
        self.event_width = len(EVENT_COLUMNS) + self.edge_columns.width
        self.width = config.embedding_size or self.node_columns.width  # of stage 0
        self.embed = Linear(self.node_columns.width, self.width) if config.embedding_size else None

    def add_read_out(self, width: int) -> None:
        """Eq. 14, over a last stage of this width and, by a skip path, the row's own columns."""
        self.row_columns = nn.ModuleList(PiecewiseColumns(layout) for layout in self.shape.rows)
        row_width = sum(cast(Columns, columns).width for columns in self.row_columns)
        skip = self.config.skip_size or self.config.hidden_size
        self.skip = Linear(row_width, skip) if row_width else None
        fused = width * self.shape.ends + (skip if self.skip else 0)
        self.fusion = Linear(fused, self.config.fusion_size)
        self.output = Linear(self.config.fusion_size, self.shape.labels)

    @property
    def stages(self) -> range:
        return range(max(self.reach.hops, 1) + 1)

    def layer(self, stage: int, earlier: list[Tensor], batch: Batch, drop: Dropout) -> Tensor:
        """Stage 1 or later, from the stages before it. The last has `batch.targets` rows."""
        raise NotImplementedError

    def stage(self, earlier: list[Tensor], batch: Batch, dropout: Dropout) -> Tensor:
        """The stage that follows `earlier`."""
        if earlier:
            return self.layer(len(earlier), earlier, batch, dropout)
        x = self.node_columns(batch.x, batch.placement.dtype)
        return x if self.embed is None else self.embed(x).relu_()

    def read_out(self, last: Tensor, ends: Tensor, row_x: Tensor, drop: Dropout) -> Tensor:
        """Logits, [scored rows, labels]."""
        parts = [last.index_select(0, end) for end in ends]
        if self.skip is not None:
            matrices = row_x.split([layout.columns for layout in self.shape.rows], dim=1)
            row = [read(x, last.dtype) for read, x in zip(self.row_columns, matrices, strict=True)]
            parts.append(drop(self.skip(torch.cat(row, dim=1)).relu_()))
        joined = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        return self.output(drop(self.fusion(joined).relu_()).to(self.output.weight.dtype))

    def event_vectors(self, events: Events) -> Tensor:
        """[events, event_width]."""
        return torch.cat([events.x, self.edge_columns(events.edge_x, events.x.dtype)], dim=1)

    def last_stage(self, batch: Batch, dropout: Dropout, replace: Replace | None) -> Tensor:
        states: list[Tensor] = []
        for stage in self.stages:
            state = self.stage(states, batch, dropout)
            states.append(replace(stage, state) if replace else state)
        return states[-1]

    def forward(
        self, batch: Batch, dropout: Dropout | None = None, replace: Replace | None = None
    ) -> Tensor:
        dropout = dropout or Dropout()
        last = self.last_stage(batch, dropout, replace)
        return self.read_out(last, batch.ends, batch.row_x, dropout)
