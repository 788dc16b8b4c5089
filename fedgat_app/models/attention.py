"""Multi-head graph attention, Eq. 8 and 9.

    α_jk = softmax over k ∈ N(j) ∪ {j} of LeakyReLU(aᵀ [W x_j ‖ W x_k])
    h_j  = ReLU((‖_heads Σ_k α_jk W x_k) W_out)

No [messages, heads, size] tensor is ever built: sums run inside `embedding_bag`.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedgat_app.arrays import Index, stable_order, starts_of
from fedgat_app.models import kernels
from fedgat_app.models.batch import Hop, Placement
from fedgat_app.models.linear import Linear, linear

SLOPE = 0.2  # LeakyReLU's


class Attention(nn.Module):
    """One layer, from `width` columns to `out`."""

    def __init__(self, width: int, out: int, *, heads: int, head_size: int) -> None:
        super().__init__()
        self.project = Linear(width, heads * head_size, bias=False)  # every head's W
        self.a = nn.Parameter(torch.empty(2, heads, head_size))  # its halves, for j and for k
        nn.init.xavier_uniform_(self.a.view(2 * heads, head_size))
        self.out = Linear(heads * head_size, out, bias=False)

    def forward(self, x: Tensor, hop: Hop) -> Tensor:
        """x [rows before, width] → [hop.size, out]."""
        _, heads, head_size = self.a.shape
        # aᵀ W x = (Wᵀ a)ᵀ x, so the scores come straight from x.
        folded = torch.bmm(self.a.transpose(0, 1), self.project.weight.view(heads, head_size, -1))
        scores = linear(x, folded.flatten(0, 1)).to(self.a.dtype)
        return self.out(_AttentionSum.apply(self.project(x), scores, hop)).relu_()


class _Groups:
    """A hop's messages, grouped by one of their ends, in the form that `reduce_bags` takes.

    For each message, `group` is the end that it is grouped by and `far` is its other end.
    """

    def __init__(
        self, group: Index, far: Index, groups: int, heads: int, device: torch.device
    ) -> None:
        on_device = Placement(device).index
        order = stable_order(group)
        lengths = np.bincount(group, minlength=groups)
        start = starts_of(lengths)[:-1]
        self.group = on_device(group)
        self.order = on_device(order)
        self.start = on_device(start)

        # One bag for each (group, head), over the rows of a [nodes * heads, size] matrix.
        bag_lengths = lengths.repeat(heads)
        bag_start = starts_of(bag_lengths)[:-1]
        bag = np.arange(groups * heads).repeat(bag_lengths)
        message = order[np.arange(len(bag)) + (start.repeat(heads) - bag_start)[bag]]
        head = np.tile(np.arange(heads), groups)[bag]
        self.bag_weights = on_device(message * heads + head)
        self.bag_rows = on_device(far[message] * heads + head)
        self.bag_start = on_device(bag_start)

    def reduce(self, values: Tensor, mode: int = kernels.SUM) -> Tensor:
        """Each group's sum or maximum: [messages, heads] → [groups, heads]."""
        return kernels.reduce_bags(values, self.order, self.start, mode)

    def spread(self, values: Tensor) -> Tensor:
        """Each message's copy of its group's value: [groups, heads] → [messages, heads]."""
        return values.index_select(0, self.group)

    def weighted_sum(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Each head's sum of the far ends' `rows`, by `weights` [messages, heads]."""
        heads, width = weights.shape[1], rows.shape[1]
        table = rows.view(-1, width // heads)
        weights = weights.view(-1).index_select(0, self.bag_weights).to(rows.dtype)
        sums = kernels.reduce_bags(table, self.bag_rows, self.bag_start, kernels.SUM, weights)
        return sums.view(-1, width)


def _grouped_by(end: str, hop: Hop, groups: int, heads: int, device: torch.device) -> _Groups:
    """The hop's messages by their "node" or their "other" end, laid out once for each hop."""
    if end not in hop.layouts:
        group, far = (hop.node, hop.other) if end == "node" else (hop.other, hop.node)
        hop.layouts[end] = _Groups(group, far, groups, heads, device)
    return hop.layouts[end]


def _softmax(logits: Tensor, groups: _Groups) -> Tensor:
    """Over each group's messages: [messages, heads] → the same."""
    alpha = (logits - groups.spread(groups.reduce(logits, kernels.MAX))).exp_()
    alpha /= groups.spread(groups.reduce(alpha))
    return alpha


def _softmax_backward(d_alpha: Tensor, alpha: Tensor, groups: _Groups) -> Tensor:
    """α (dα - Σ α dα), written over `d_alpha`."""
    weighted = d_alpha.mul_(alpha)
    return weighted.addcmul_(alpha, groups.spread(groups.reduce(weighted)), value=-1)


class _AttentionSum(torch.autograd.Function):
    """Σ_k α_jk W x_k for each node j and head, with its gradient written out."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, scores: Tensor, hop: Hop) -> Tensor:
        """values [rows, heads * size] and scores [rows, heads * 2] → [hop.size, heads * size].

        Each head has two columns of `scores`: a row's term as j, then its term as k.
        """
        values, heads = values.detach(), scores.shape[1] // 2
        by_node = _grouped_by("node", hop, hop.size, heads, values.device)
        if "other index" not in hop.layouts:
            hop.layouts["other index"] = Placement(values.device).index(hop.other)
        logits = by_node.spread(scores[: hop.size, 0::2].contiguous())
        logits += scores[:, 1::2].contiguous().index_select(0, hop.layouts["other index"])
        logits = F.leaky_relu_(logits, SLOPE)
        alpha = _softmax(logits, by_node)
        ctx.hop = hop
        ctx.save_for_backward(values, logits, alpha)
        return by_node.weighted_sum(values, alpha)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        values, logits, alpha = ctx.saved_tensors
        hop, heads, grad = ctx.hop, alpha.shape[1], grad.contiguous()
        by_node = _grouped_by("node", hop, hop.size, heads, values.device)
        by_other = _grouped_by("other", hop, len(values), heads, values.device)

        # dα_jk = ⟨grad_j, value_k⟩ for each message and head, over [rows * heads, size] matrices.
        if "head rows" not in hop.layouts:
            head = torch.arange(heads, device=values.device)
            hop.layouts["head rows"] = [
                (end.group[:, None] * heads + head).ravel() for end in (by_node, by_other)
            ]
        rows_of_j, rows_of_k = hop.layouts["head rows"]
        size = values.shape[1] // heads
        d_alpha = kernels.paired_dots(  # in α's type, since it is slow in bfloat16
            grad.view(-1, size).to(alpha.dtype),
            values.view(-1, size).to(alpha.dtype),
            rows_of_j,
            rows_of_k,
            by_node.bag_start,
        )
        d_logits = _softmax_backward(d_alpha.view(-1, heads), alpha, by_node)
        d_logits = kernels.leaky_relu_backward(d_logits, logits, SLOPE)

        d_scores = alpha.new_zeros(len(values), 2 * heads)
        d_scores[: hop.size, 0::2] = by_node.reduce(d_logits)
        d_scores[:, 1::2] = by_other.reduce(d_logits)
        return by_other.weighted_sum(grad, alpha), d_scores, None
