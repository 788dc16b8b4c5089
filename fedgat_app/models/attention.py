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
from fedgat_app.models.batch import Hop, Placement
from fedgat_app.models.linear import Linear, linear

SLOPE = 0.2
SUM, MAX = 0, 2  # torch.embedding_bag's modes. Its wrapper's checks cost as much as a small bag


class Attention(nn.Module):
    """[rows before, width] → [hop.size, out]."""

    def __init__(self, width: int, out: int, *, heads: int, head_size: int) -> None:
        super().__init__()
        self.project = Linear(width, heads * head_size, bias=False)  # every head's W
        self.a = nn.Parameter(torch.empty(2, heads, head_size))  # its halves, for j and for k
        nn.init.xavier_uniform_(self.a.view(2 * heads, head_size))
        self.out = Linear(heads * head_size, out, bias=False)

    def forward(self, x: Tensor, hop: Hop) -> Tensor:
        _, heads, head_size = self.a.shape
        # aᵀ W x = (Wᵀ a)ᵀ x, so the scores come straight from x.
        folded = torch.bmm(self.a.transpose(0, 1), self.project.weight.view(heads, head_size, -1))
        scores = linear(x, folded.flatten(0, 1)).to(self.a.dtype)
        return self.out(_Attend.apply(self.project(x), scores, hop)).relu_()


class _Groups:
    """A hop's messages, grouped by one of their ends, in the form that `embedding_bag` takes."""

    def __init__(self, by: Index, far: Index, size: int, heads: int, device: torch.device) -> None:
        put = Placement(device).index
        order = stable_order(by)
        lengths = np.bincount(by, minlength=size)
        start = starts_of(lengths)[:-1]
        self.by, self.order, self.start = put(by), put(order), put(start)

        # One bag for each (group, head), over the rows of a [nodes * heads, size] matrix.
        bag_lengths = lengths.repeat(heads)
        bag_start = starts_of(bag_lengths)[:-1]
        bag = np.arange(size * heads).repeat(bag_lengths)
        message = order[np.arange(len(bag)) + (start.repeat(heads) - bag_start)[bag]]
        head = np.tile(np.arange(heads), size)[bag]
        self.weight, self.row = put(message * heads + head), put(far[message] * heads + head)
        self.bag_start = put(bag_start)

    def reduce(self, values: Tensor, mode: int = SUM) -> Tensor:
        """[messages, heads] → [groups, heads]."""
        return torch.embedding_bag(values, self.order, self.start, False, mode)[0]

    def weighted_sum(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Each head's sum of the far ends' `rows`, by `weights` [messages, heads]."""
        heads, width = weights.shape[1], rows.shape[1]
        table = rows.view(-1, width // heads)
        weights = weights.view(-1).index_select(0, self.weight).to(rows.dtype)
        sums = torch.embedding_bag(table, self.row, self.bag_start, False, SUM, False, weights)[0]
        return sums.view(-1, width)


def _groups(hop: Hop, end: str, size: int, heads: int, device: torch.device) -> _Groups:
    if end not in hop.layouts:
        by, far = (hop.node, hop.other) if end == "node" else (hop.other, hop.node)
        hop.layouts[end] = _Groups(by, far, size, heads, device)
    return hop.layouts[end]


class _Attend(torch.autograd.Function):
    """values [rows, heads * size] and scores [rows, heads * 2] → [hop.size, heads * size]."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, scores: Tensor, hop: Hop) -> Tensor:
        values, heads = values.detach(), scores.shape[1] // 2
        by_node = _groups(hop, "node", hop.size, heads, values.device)
        if "other index" not in hop.layouts:
            hop.layouts["other index"] = Placement(values.device).index(hop.other)
        logits = scores[: hop.size, 0::2].contiguous().index_select(0, by_node.by)
        logits += scores[:, 1::2].contiguous().index_select(0, hop.layouts["other index"])
        logits = F.leaky_relu_(logits, SLOPE)
        alpha = (logits - by_node.reduce(logits, MAX).index_select(0, by_node.by)).exp_()
        alpha /= by_node.reduce(alpha).index_select(0, by_node.by)
        ctx.hop = hop
        ctx.save_for_backward(values, logits, alpha)
        return by_node.weighted_sum(values, alpha)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        values, logits, alpha = ctx.saved_tensors
        hop, heads, grad = ctx.hop, alpha.shape[1], grad.contiguous()
        by_node = _groups(hop, "node", hop.size, heads, values.device)
        by_other = _groups(hop, "other", len(values), heads, values.device)

        # ⟨grad_j, value_k⟩ for each message and head, by the kernel behind embedding_bag's own
        # backward pass. The rest of that pass would sort the messages at every step.
        size = values.shape[1] // heads
        if "bag" not in hop.layouts:
            head = torch.arange(heads, device=values.device)
            hop.layouts["bag"] = [
                (g.by[:, None] * heads + head).ravel() for g in (by_node, by_other)
            ]
        bag, row = hop.layouts["bag"]
        wide = (t.view(-1, size).to(alpha.dtype) for t in (grad, values))  # slow in bfloat16
        dots = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            *wide, row, by_node.bag_start, bag, SUM
        )
        d_logits = dots.view(-1, heads).mul_(alpha)
        d_logits.addcmul_(alpha, by_node.reduce(d_logits).index_select(0, by_node.by), value=-1)
        d_logits = torch.ops.aten.leaky_relu_backward(d_logits, logits, SLOPE, True)

        d_scores = alpha.new_zeros(len(values), 2 * heads)
        d_scores[: hop.size, 0::2] = by_node.reduce(d_logits)
        d_scores[:, 1::2] = by_other.reduce(d_logits)
        return by_other.weighted_sum(grad, alpha), d_scores, None
