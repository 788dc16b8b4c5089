"""A linear layer that picks the faster of torch's two CPU matrix libraries."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedgat_app.models import kernels

# torch's float32 products go to MKL, which runs at half speed on AMD processors. oneDNN does
# not, but it compiles a kernel for each new shape, which only a large or repeated product repays.
ONEDNN_FROM = 2**23  # multiplications


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    large = x.shape[0] * weight.numel() >= ONEDNN_FROM
    return large and kernels.HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b, outside autograd."""
    if _suits_onednn(x, weight):
        return kernels.onednn_linear(x, weight, bias)
    return F.linear(x, weight, bias)


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """gradᵀ x. oneDNN copies its first operand, so that should be the narrower one."""
    return product(grad.T, x.T) if grad.shape[1] <= x.shape[1] else product(x.T, grad.T).T


class _LargeLinear(torch.autograd.Function):
    """`product`, with a backward pass that also goes through it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """x [rows, in], weight [out, in] and bias [out] → [rows, out]."""
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, _, needs_bias = ctx.needs_input_grad
        return (
            product(grad, weight.T) if needs_x else None,
            weight_gradient(grad, x),
            grad.sum(0) if needs_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b in the type of x, so that float32 parameters serve bfloat16 activations."""
    if weight.dtype != x.dtype:
        weight = weight.to(x.dtype)
        if bias is not None:
            bias = bias.to(x.dtype)
    if _suits_onednn(x, weight):
        return _LargeLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    """nn.Linear through `linear`, with the paper's Xavier initialisation."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """[rows, in_features] → [rows, out_features]."""
        return linear(input, self.weight, self.bias)
