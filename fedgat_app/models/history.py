"""The history encoder, Eq. 11 to 13.

    c_m = φ(w_m, x_k, x_j), a linear layer over the event, the counterparty and the node
    h_j = GRU(c_1 ... c_L)

Nodes are projected before they are gathered, and the GRU never sees padding.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from fedgat_app.models import kernels
from fedgat_app.models.batch import History
from fedgat_app.models.linear import Linear, linear, product, weight_gradient


class HistoryEncoder(nn.Module):
    """Sums up each target's latest events in `out` columns. A node with none gets zeros."""

    def __init__(self, width: int, event_width: int, out: int) -> None:
        super().__init__()
        self.widths = [event_width, width, width]
        self.fuse = Linear(sum(self.widths), out)
        self.gru = nn.GRUCell(out, out)  # for its parameters
        for weight in (self.gru.weight_ih, self.gru.weight_hh):
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, events: Tensor, history: History, targets: int) -> Tensor:
        """x [rows of stage 0, width] and events [events, event_width] → [targets, out]."""
        states = x.new_zeros(targets, self.gru.hidden_size)
        if not history.sizes:
            return states
        of_event, of_other, of_node = self.fuse.weight.split(self.widths, dim=1)
        fused = linear(x[: history.span], of_other).index_select(0, history.other)
        fused += linear(x[:targets], of_node, self.fuse.bias).index_select(0, history.node)
        fused.addmm_(events, of_event.T.to(x.dtype))
        return states.index_copy_(0, history.ranked, self._last_states(fused, history.sizes))

    def _last_states(self, packed: Tensor, sizes: list[int]) -> Tensor:
        gru = self.gru
        gates = linear(packed, gru.weight_ih, gru.bias_ih)
        return _Recurrence.apply(gates, gru.weight_hh.to(gates), gru.bias_hh.to(gates), sizes)


class _Recurrence(torch.autograd.Function):
    """nn.GRU's recurrence, given the input's part (i_r, i_z, i_n) of each gate.

        r = σ(i_r + U_r h + b_r)
        z = σ(i_z + U_z h + b_z)
        n = tanh(i_n + r (U_n h + b_n))
        h ← (1 - z) n + z h

    Autograd would keep a dozen tensors a step and zero-fill a gradient for every slice. In a small
    batch each call costs more than its arithmetic, so the loops get their views ready-made.
    """

    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, bias: Tensor, sizes: list[int]) -> Tensor:
        """Packed gates [events, 3 * size] → each history's last state, [sizes[0], size].

        `weight` is U, [3 * size, size], and `bias` is b. `sizes` is as in `History`.
        """
        size = weight.shape[1]
        state = gates.new_zeros(sizes[0], size)
        before, candidate = gates.new_empty(2, len(gates), size)
        # [r, z, what the candidate recalls of the state], so far without the state's part.
        sums = gates + bias
        r_and_z, recalled = sums.split_with_sizes([2 * size, size], 1)
        recalled.copy_(bias[2 * size :])
        input_n = gates[:, 2 * size :]
        steps = _by_step(
            sizes, sums, r_and_z, *r_and_z.chunk(2, 1), recalled, input_n, before, candidate
        )
        for step, (all_three, rz, r, z, h_n, i_n, h, n) in enumerate(steps):
            active = state.narrow(0, 0, sizes[step])
            h.copy_(active)
            if step:
                all_three += product(h, weight)
            rz.sigmoid_()
            torch.addcmul(i_n, r, h_n, out=n).tanh_()
            torch.lerp(n, h, z, out=active)
        ctx.sizes = sizes
        ctx.save_for_backward(weight, sums, before, candidate)
        return state

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weight, sums, before, n = ctx.saved_tensors
        sizes = ctx.sizes
        r, z, recalled = sums.chunk(3, 1)

        # Each gate's gradient is the state's times a factor that is known beforehand, for all
        # steps at once. That leaves the loop one product and three small operations.
        d_sums = torch.empty_like(sums)
        d_r, d_z, d_recalled = d_sums.chunk(3, 1)
        one_minus_z = 1 - z
        d_n = kernels.tanh_backward(one_minus_z, n)
        torch.mul(d_n, r, out=d_recalled)
        torch.mul(d_recalled, torch.addcmul(recalled, recalled, r, value=-1), out=d_r)
        torch.mul((before - n).mul_(z), one_minus_z, out=d_z)

        d_state = grad.clone(memory_format=torch.contiguous_format)
        transposed = weight.T
        steps = _by_step(sizes, d_sums, d_sums.unflatten(1, (3, -1)), d_n, z)
        for step, (flat, by_gate, step_n, step_z) in reversed(list(enumerate(steps))):
            active = d_state.narrow(0, 0, sizes[step])
            by_gate *= active.unsqueeze(1)
            step_n *= active
            if step:
                torch.addcmul(product(flat, transposed), active, step_z, out=active)

        later = slice(sizes[0], None)  # the state before a first event is zero
        d_weight = weight_gradient(d_sums[later], before[later])
        d_bias = d_sums.sum(0)
        d_recalled.copy_(d_n)  # the input's share of the candidate does not pass the reset gate
        return d_sums, d_weight, d_bias, None


def _by_step(sizes: list[int], *packed: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """For each step, its rows of every packed tensor, as views."""
    return zip(*(tensor.split_with_sizes(sizes) for tensor in packed), strict=True)
