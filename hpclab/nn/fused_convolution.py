"""A convolution that has taken in the batch norm, the sum and the activation after it."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from hpclab.nn.layers import convolve
from hpclab.ops import elementwise
from hpclab.ops.gemm.multiply import ACTIVATIONS


class FusedConvolution(nn.Module):
    """`activation(norm(conv(input)) + residual)` in one kernel, with the norm as in inference."""

    def __init__(self, conv: Any, norm: Any, activation: str | None) -> None:
        super().__init__()
        self.conv, self.activation = copy.deepcopy(conv), activation
        self.normed = norm is not None
        weight, bias = (conv.weight, conv.bias) if norm is None else _folded(conv, norm)
        if weight.dim() == 4:
            weight = weight.contiguous(memory_format=torch.channels_last)
        self.conv.weight = nn.Parameter(weight, requires_grad=False)
        self.conv.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)

    def extra_repr(self) -> str:
        return f"activation={self.activation}"

    def forward(self, input: Tensor, residual: Any = None) -> Tensor:
        if self.normed and input.dim() == len(self.conv.stride) + 1:
            raise ValueError(  # a BatchNorm1d would take the positions for its channels
                "a convolution that is fused with a batch norm needs a batch dimension, "
                f"but `input` has shape {tuple(input.shape)}"
            )
        if residual is None or self._can_add(input, residual):
            return convolve(self.conv, input, residual=residual, activation=self.activation)
        total = elementwise.add(convolve(self.conv, input), residual)
        return ACTIVATIONS[self.activation](total) if self.activation else total

    def _can_add(self, input: Tensor, residual: Any) -> bool:
        """A trace has no shapes, so only a call shows whether the sum broadcasts or promotes."""
        if not isinstance(residual, Tensor) or residual.dtype != input.dtype:
            return False
        conv, dims = self.conv, len(self.conv.stride)
        sizes = [_length(conv, dim, length) for dim, length in enumerate(input.shape[-dims:])]
        return residual.shape == (*input.shape[: -dims - 1], conv.out_channels, *sizes)


def _length(conv: Any, dim: int, length: int) -> int:
    """Of the result, along one dimension."""
    if conv.padding == "same":
        return length
    padding = 0 if conv.padding == "valid" else conv.padding[dim]
    span = (conv.kernel_size[dim] - 1) * conv.dilation[dim] + 1
    if conv.transposed:
        return (length - 1) * conv.stride[dim] + span + conv.output_padding[dim] - 2 * padding
    return (length + 2 * padding - span) // conv.stride[dim] + 1


@torch.no_grad()
def _folded(conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
    """In inference a norm scales and shifts each channel, as its filter and its bias can."""
    scale = (norm.running_var.float() + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight
    bias = scale * ((0 if conv.bias is None else conv.bias) - norm.running_mean.float())
    if norm.bias is not None:
        bias = bias + norm.bias
    # The weights are [groups, filters, channels, taps], or transposed [groups, channels, filters].
    weight = conv.weight.flatten(2).unflatten(0, (conv.groups, -1))
    scale = scale.view(conv.groups, -1, 1, 1)
    weight = weight * (scale.transpose(1, 2) if conv.transposed else scale)
    return weight.reshape(conv.weight.shape).to(conv.weight.dtype), bias.to(conv.weight.dtype)
