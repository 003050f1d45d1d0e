"""Linear layers whose neighbouring sums are taken in a product's epilogue.

A sum of its own is a kernel that reads two tensors and writes a third. A product has its result in
registers, and only needs to read the other term.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hpclab.nn.drop_in import is_plain
from hpclab.nn.layers import Linear
from hpclab.ops import elementwise, gemm
from hpclab.ops.gemm.arguments import operands
from hpclab.ops.gemm.multiply import MULTIPLY
from hpclab.ops.reduction.sum import sum_to


def project(x: Tensor, *layers: Any) -> Sequence[Tensor]:
    """`layer(x)` for each. Autograd would add up the gradients that they send to `x` in pairs."""
    wanted = x.requires_grad and torch.is_grad_enabled()
    if not wanted or x.dim() < 2 or not all(is_plain(layer, Linear) for layer in layers):
        return [layer(x) for layer in layers]
    tensors = []
    for layer in layers:
        biases = {} if layer.bias is None else {"bias": layer.bias}
        x, weight, *bias = operands("linear", input=x, weight=layer.weight, **biases)
        tensors += [weight, bias[0] if bias else None]
    return _Projections.apply(x, *tensors)


def project_onto(residual: Tensor, layer: nn.Module, x: Tensor) -> Tensor:
    """`residual + layer(x)`. Under autocast `linear` would round the residual to 16 bits."""
    is_cast = torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")
    if is_plain(layer, Linear) and layer.bias is None and residual.dtype == x.dtype and not is_cast:
        return gemm.linear(x, layer.weight, residual)
    return elementwise.add(residual, layer(x))


class _Projections(torch.autograd.Function):
    """Takes the input, and then each layer's weight and bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *tensors: Any) -> tuple[Tensor, ...]:
        weights, biases = tensors[::2], tensors[1::2]
        ctx.save_for_backward(x if any(each.requires_grad for each in weights) else None, *weights)
        return tuple(gemm.linear(x, w, bias) for w, bias in zip(weights, biases, strict=True))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        to_x, others = None, []
        for index, (grad, weight) in enumerate(zip(grads, weights, strict=True)):
            to_weight = to_bias = None
            to_x = MULTIPLY(grad, weight, to_x, 1.0, 1.0)
            if ctx.needs_input_grad[1 + 2 * index]:
                to_weight = MULTIPLY(grad.flatten(0, -2).mT, x.flatten(0, -2), None, 1.0, 1.0)
            if ctx.needs_input_grad[2 + 2 * index]:
                to_bias = sum_to(grad, weight.shape[:1], grad.dtype)
            others += [to_weight, to_bias]
        return to_x, *others
