"""A network as a sequence of stages: embed, layer 1 ... layer L, read out.

No stage mixes rows except along edges. So between stages a remote node's row can be replaced by
its owner's value, and the sites together compute what one pooled graph would.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from fedgat_app.config import Config, Scalar
from fedgat_app.models.batch import Batch, Events, Reach
from fedgat_app.models.column_vectors import ColumnVectors, PiecewiseVectors, side_by_side
from fedgat_app.models.dropout import Dropout
from fedgat_app.models.graph import EVENT_COLUMNS
from fedgat_app.models.linear import Linear
from fedgat_app.models.shape import Shape
from fedgat_app.plugins import settings_of

Replace = Callable[[int, Tensor], Tensor]  # (stage, its rows) → the rows to go on with


class Network(nn.Module):
    """The base of every model. examples/sage.py is a whole one.

    A subclass sets `reach`, writes `layer`, and ends its `__init__` with `add_read_out`.

    Args:
        config: The run's settings.
        shape: The sizes that the federation's data fixes.

    Attributes:
        SETTINGS: The subclass's own settings, as defaults by name. A default also gives the type.
        settings: Those, with what the user gave as `model.NAME` on top.
        reach: How far `layer` reads, which decides what a batch holds.
        width: The width of stage 0, which the first layer reads.
        event_width: The width of `event_vectors`.
        allows_bfloat16: Whether it can train on bfloat16 activations.
        allows_recording: Whether it can be recorded as a CUDA graph: no step of it may wait for
            a result.
    """

    SETTINGS: ClassVar[Mapping[str, Scalar]] = {}
    reach: Reach
    allows_bfloat16 = False
    allows_recording = False

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__()
        self.config = config
        self.shape = shape
        self.settings = settings_of(type(self), config, "model")
        self.node_columns = ColumnVectors(shape.nodes)
        self.edge_columns = ColumnVectors(shape.edges)
        self.event_width = len(EVENT_COLUMNS) + self.edge_columns.width
        self.width = config.embedding_size or self.node_columns.width
        self.embed = Linear(self.node_columns.width, self.width) if config.embedding_size else None

    def add_read_out(self, width: int) -> None:
        """Add Eq. 14's layers, over the last stage and, by a skip path, the row's own columns.

        Args:
            width: The width of the last stage.
        """
        self.row_columns = nn.ModuleList(PiecewiseVectors(layout) for layout in self.shape.rows)
        row_width = sum(cast(ColumnVectors, columns).width for columns in self.row_columns)
        skip_width = self.config.skip_size or self.config.hidden_size
        self.skip = Linear(row_width, skip_width) if row_width else None
        joined_width = width * self.shape.ends + (skip_width if row_width else 0)
        self.fusion = Linear(joined_width, self.config.fusion_size)
        self.output = Linear(self.config.fusion_size, self.shape.labels)

    @property
    def stages(self) -> range:
        """The stages' numbers: 0, then one for each hop, and at least one."""
        return range(max(self.reach.hops, 1) + 1)

    def layer(self, stage: int, earlier: list[Tensor], batch: Batch, drop: Dropout) -> Tensor:
        """Compute stage 1 or a later one. It may mix rows only along the batch's edges.

        Args:
            stage: Its number. Its messages are `batch.hops[stage - 1]`.
            earlier: The stages before it, from 0, each [its rows, its width].
            batch: The rows being scored, and what they can reach.
            drop: Call it on a tensor for dropout, and use no other.

        Returns:
            [the hop's size, a width of your choice]. The last stage has `batch.targets` rows.
        """
        raise NotImplementedError

    def stage(self, earlier: list[Tensor], batch: Batch, dropout: Dropout) -> Tensor:
        """Compute the stage that follows `earlier`. The arguments are those of `layer`.

        With none earlier it is stage 0, the nodes' columns embedded: [len(batch.x), width].
        """
        if earlier:
            return self.layer(len(earlier), earlier, batch, dropout)
        x = self.node_columns(batch.x, batch.placement.dtype)
        return x if self.embed is None else self.embed(x).relu_()

    def read_out(self, last: Tensor, ends: Tensor, row_x: Tensor, drop: Dropout) -> Tensor:
        """Compute the logits, [scored rows, labels], by Eq. 14.

        Args:
            last: The last stage, [targets, its width].
            ends: Each scored row's places in `last`, [1 or 2, scored rows].
            row_x: The scored rows' own columns, [scored rows, columns].
            drop: The dropout.
        """
        parts = [last.index_select(0, end) for end in ends]
        if self.skip is not None:
            matrices = row_x.split([layout.columns for layout in self.shape.rows], dim=1)
            row = [read(x, last.dtype) for read, x in zip(self.row_columns, matrices, strict=True)]
            parts.append(drop(self.skip(torch.cat(row, dim=1)).relu_()))
        hidden = drop(self.fusion(side_by_side(parts)).relu_())
        return self.output(hidden.to(self.output.weight.dtype))

    def event_vectors(self, events: Events) -> Tensor:
        """Join each event to its transfer's columns: [events, event_width].

        Args:
            events: Those of a hop, or of the batch's history.
        """
        return torch.cat([events.x, self.edge_columns(events.edge_x, events.x.dtype)], dim=1)

    def last_stage(self, batch: Batch, dropout: Dropout, replace: Replace | None) -> Tensor:
        """Compute every stage and return the last, [targets, its width]. See `forward`."""
        states: list[Tensor] = []
        for stage in self.stages:
            state = self.stage(states, batch, dropout)
            states.append(replace(stage, state) if replace else state)
        return states[-1]

    def forward(
        self, batch: Batch, dropout: Dropout | None = None, replace: Replace | None = None
    ) -> Tensor:
        """Compute a batch's logits, [scored rows, labels].

        Args:
            batch: From `receptive_field`, with this network's `reach`.
            dropout: None drops nothing.
            replace: Called after each stage, to put in the rows that other sites supply.
        """
        dropout = dropout or Dropout()
        last = self.last_stage(batch, dropout, replace)
        return self.read_out(last, batch.ends, batch.row_x, dropout)
