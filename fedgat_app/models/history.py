"""The history encoder, Eq. 11 to 13.

    c_m = φ(w_m, x_k, x_j), a linear layer over the event, the counterparty and the node
    h_j = GRU(c_1 ... c_L)

Nodes are projected before they are gathered, and the GRU never sees padding.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fedgat_app.models.batch import History
from fedgat_app.models.linear import Linear, linear, product, weight_gradient


class HistoryEncoder(nn.Module):
    """[rows, width] → [targets, out]. A node with no events gets zeros."""

    def __init__(self, width: int, event_width: int, out: int) -> None:
        super().__init__()
        self.widths = [event_width, width, width]
        self.fuse = Linear(sum(self.widths), out)
        self.gru = nn.GRUCell(out, out)  # for its parameters
        for weight in (self.gru.weight_ih, self.gru.weight_hh):
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, events: Tensor, history: History, targets: int) -> Tensor:
        states = x.new_zeros(targets, self.gru.hidden_size)
        if not history.sizes:
            return states
        of_event, of_other, of_node = self.fuse.weight.split(self.widths, dim=1)
        fused = linear(x[: history.span], of_other).index_select(0, history.other)
        fused += linear(x[:targets], of_node, self.fuse.bias).index_select(0, history.node)
        fused.addmm_(events, of_event.T.to(x.dtype))
        return states.index_copy_(0, history.ranked, self._last_states(fused, history.sizes))

    def _last_states(self, packed: Tensor, sizes: list[int]) -> Tensor:
        w_input, w_state, b_input, b_state = self.gru.parameters()
        gates = linear(packed, w_input, b_input)
        return _Recurrence.apply(gates, w_state.to(gates.dtype), b_state.to(gates.dtype), sizes)


class _Recurrence(torch.autograd.Function):
    """nn.GRU's recurrence over packed input gates [events, 3 * size] → each last state.

    Autograd would keep a dozen tensors a step and zero-fill a gradient for every slice.
    """

    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, bias: Tensor, sizes: list[int]) -> Tensor:
        size = weight.shape[1]
        state = gates.new_zeros(sizes[0], size)
        r_and_z = gates.new_empty(len(gates), 2 * size)
        before, recalled, candidate = gates.new_empty(3, len(gates), size)
        buffers = (*gates.split(2 * size, dim=1), r_and_z, before, recalled, candidate)
        for step, (in_rz, in_n, rz, h, h_n, n) in enumerate(
            zip(*(buffer.split_with_sizes(sizes) for buffer in buffers), strict=True)
        ):
            active = state[: sizes[step]]
            h.copy_(active)
            from_state = product(h, weight, bias) if step else bias.expand(len(h), -1)
            torch.add(in_rz, from_state[:, : 2 * size], out=rz).sigmoid_()
            h_n.copy_(from_state[:, 2 * size :])
            torch.addcmul(in_n, rz[:, :size], h_n, out=n).tanh_()
            torch.lerp(n, h, rz[:, size:], out=active)
        ctx.sizes = sizes
        ctx.save_for_backward(weight, r_and_z, before, recalled, candidate)
        return state

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weight, r_and_z, before, recalled, n = ctx.saved_tensors
        sizes, size = ctx.sizes, weight.shape[1]
        r, z = r_and_z.split(size, dim=1)

        # Each gate's gradient is the state's times a factor that is known beforehand, for all
        # steps at once. That leaves the loop one product and three small operations.
        left = 1 - z
        d_n = torch.ops.aten.tanh_backward(left, n)
        d_gates = n.new_empty(len(n), 3, size)
        torch.mul(d_n, r, out=d_gates[:, 2])
        torch.mul(d_gates[:, 2], torch.addcmul(recalled, recalled, r, value=-1), out=d_gates[:, 0])
        torch.mul((before - n).mul_(z), left, out=d_gates[:, 1])
        d_state = grad.clone(memory_format=torch.contiguous_format)
        steps = zip(*(part.split_with_sizes(sizes) for part in (d_gates, d_n, z)), strict=True)
        for step, (step_gates, step_n, step_z) in reversed(list(enumerate(steps))):
            active = d_state[: sizes[step]]
            step_gates *= active.unsqueeze(1)
            step_n *= active
            if step:
                through_gates = product(step_gates.flatten(1), weight.T)
                torch.addcmul(through_gates, active, step_z, out=active)

        later = slice(sizes[0], None)  # the state before a first event is zero
        d_weight = weight_gradient(d_gates[later].flatten(1), before[later])
        d_bias = d_gates.sum(0).flatten()
        d_gates[:, 2] = d_n  # the input's share of the candidate does not pass the reset gate
        return d_gates.flatten(1), d_weight, d_bias, None
