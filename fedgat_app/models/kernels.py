"""Every call into torch's private interface. Check these first when torch is upgraded.

Each is here for speed, and is called outside autograd.
"""

import torch
from torch import Tensor

SUM, MAX = 0, 2  # embedding_bag's modes
HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)


def has_native_bfloat16() -> bool:
    """Whether this processor has instructions for bfloat16."""
    return torch.cpu._is_avx512_bf16_supported()


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x Wᵀ + b by oneDNN. Needs `HAS_ONEDNN`, and float32 on the CPU."""
    if not weight.T.is_contiguous():  # a slice of columns would take a kernel 500 times slower
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def reduce_bags(
    table: Tensor, rows: Tensor, starts: Tensor, mode: int, weights: Tensor | None = None
) -> Tensor:
    """The sum or maximum of each bag of `table`'s rows: [bags, width].

    Bag b holds `rows[starts[b]:starts[b + 1]]`, each times its entry in `weights`. This is
    F.embedding_bag without its checks, which cost as much as a small bag.
    """
    return torch.embedding_bag(table, rows, starts, False, mode, False, weights)[0]


def paired_dots(grad: Tensor, table: Tensor, bags: Tensor, rows: Tensor, starts: Tensor) -> Tensor:
    """⟨grad[bags[i]], table[rows[i]]⟩ for each i, without gathering either side.

    This is one kernel of embedding_bag's own backward pass. The rest of that pass would sort the
    rows at every step.
    """
    return torch.ops.aten._embedding_bag_per_sample_weights_backward(
        grad, table, rows, starts, bags, SUM
    )


def leaky_relu_backward(grad: Tensor, output: Tensor, slope: float) -> Tensor:
    """The gradient at a LeakyReLU's input, from its output."""
    return torch.ops.aten.leaky_relu_backward(grad, output, slope, True)


def tanh_backward(grad: Tensor, output: Tensor) -> Tensor:
    """The gradient at a tanh's input, from its output: grad (1 - output²)."""
    return torch.ops.aten.tanh_backward(grad, output)


def adam_step(
    weights: Tensor,
    gradient: Tensor,
    moments: Tensor,
    steps: Tensor,
    *,
    learning_rate: float,
    beta1: float,
    weight_decay: float,
) -> None:
    """Update `weights` and their two `moments` in place. `steps` counts this step too."""
    torch._fused_adam_(
        [weights],
        [gradient],
        [moments[0]],
        [moments[1]],
        [],
        [steps],
        lr=learning_rate,
        beta1=beta1,
        beta2=0.999,
        weight_decay=weight_decay,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )
