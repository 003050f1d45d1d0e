"""Torch's activations and dropout, on the library's operators."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from hpclab.nn.drop_in import DropIn
from hpclab.ops import checks, elementwise, reduction
from hpclab.ops.elementwise import unary


def _apply(function: Callable[..., Tensor], input: Tensor, inplace: bool) -> Tensor:
    """A model may read the input of an in-place layer again, so it must really change."""
    if not inplace:
        return function(input)
    if not checks.has_memory(input) or (input.requires_grad and torch.is_grad_enabled()):
        # A gradient may need the input as it was.
        return input.copy_(function(input.clone()))
    return function(input, out=input)


class _ReluInPlace(torch.autograd.Function):
    """ReLU's slope shows in its result, so it needs no copy of its input."""

    @staticmethod
    def forward(ctx: Any, input: Tensor) -> Tensor:
        ctx.mark_dirty(elementwise.relu(input, input))
        ctx.save_for_backward(input)
        return input

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        slope, *operands = unary.RELU.rules[0](grad, *ctx.saved_tensors)  # type: ignore[misc]
        return slope(*operands)


class ReLU(DropIn, nn.ReLU):
    """`torch.nn.ReLU`."""

    _family = "elementwise"

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace and input.requires_grad and checks.has_memory(input):
            return _ReluInPlace.apply(input)
        return _apply(elementwise.relu, input, self.inplace)


class LeakyReLU(DropIn, nn.LeakyReLU):
    """`torch.nn.LeakyReLU`."""

    _family = "elementwise"

    def forward(self, input: Tensor) -> Tensor:
        function = functools.partial(elementwise.leaky_relu, negative_slope=self.negative_slope)
        return _apply(function, input, self.inplace)


class SiLU(DropIn, nn.SiLU):
    """`torch.nn.SiLU`."""

    _family = "elementwise"

    def forward(self, input: Tensor) -> Tensor:
        return _apply(elementwise.silu, input, self.inplace)


class GELU(DropIn, nn.GELU):
    """`torch.nn.GELU`."""

    _family = "elementwise"

    def forward(self, input: Tensor) -> Tensor:
        return elementwise.gelu(input, approximate=self.approximate)


class Sigmoid(DropIn, nn.Sigmoid):
    """`torch.nn.Sigmoid`."""

    _family = "elementwise"

    def forward(self, input: Tensor) -> Tensor:
        return elementwise.sigmoid(input)


class Tanh(DropIn, nn.Tanh):
    """`torch.nn.Tanh`."""

    _family = "elementwise"

    def forward(self, input: Tensor) -> Tensor:
        return elementwise.tanh(input)


class Dropout(DropIn, nn.Dropout):
    """`torch.nn.Dropout`. It does not drop the same elements as torch's."""

    _family = "elementwise"

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        result = elementwise.dropout(input, self.p)
        return input.copy_(result) if self.inplace else result


class _AlongDim(DropIn):
    _family = "reduction"

    @staticmethod
    def _objection(module: nn.Softmax | nn.LogSoftmax) -> str | None:
        return "it has no `dim`" if module.dim is None else None


class Softmax(_AlongDim, nn.Softmax):
    """`torch.nn.Softmax`, which must be given its `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return reduction.softmax(input, self.dim)  # type: ignore[arg-type]


class LogSoftmax(_AlongDim, nn.LogSoftmax):
    """`torch.nn.LogSoftmax`, which must be given its `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return reduction.log_softmax(input, self.dim)  # type: ignore[arg-type]
