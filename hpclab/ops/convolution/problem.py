"""What every convolution kernel is given. The structs mirror lessons/04_convolution/kernels."""

import math
import struct
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import torch
from torch import Tensor

from hpclab.ops.gemm.product import is_aligned
from hpclab.ops.layout import NULL, PACK_BYTES, strides_struct

KERNELS = "04_convolution/kernels"
CHANNEL = 2  # the dimension, of [images, groups, channels, rows, columns]


@dataclass(frozen=True, slots=True)
class Axis:
    """Down the rows, or along them.

    Tap t of output o lies at `o * stride + t * dilation - padding`, and input i at `i * spread`.
    All else is zero. The stride or the spread is 1, and the padding may be negative.
    """

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    padding: int
    spread: int = 1

    def reach(self, outputs: int) -> int:
        """The places that so many neighbouring windows cover."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def struct(self) -> bytes:
        tap_step = self.spread // math.gcd(self.spread, self.dilation)
        return struct.pack("<8i", *astuple(self), tap_step)


@dataclass(frozen=True, slots=True)
class Problem:
    """`out = activation(convolution(input, weight) + bias + residual)`, in one dtype.

    For a weight gradient, `out` is the incoming gradient and `weight` the result. No size, padded
    or spread out, passes 2^30. The result has elements, and the other tensors may have none.

    Attributes:
        input: [images, groups, channels, rows, columns], with any strides.
        weight: [filters, groups, channels, rows, columns], with any strides.
        out: [images, groups, filters, rows, columns]. As a result it is dense.
        flipped: The filters are read from their last tap backwards.
        tf32: Whether float32 operands may be rounded to TF32.
        bias: Contiguous.
        residual: With `out`'s strides.
        activation: "none", "relu", "gelu", "gelu_tanh" or "silu".
        before: With an activation, it may receive the activation's input. It has `out`'s strides.
    """

    input: Tensor
    weight: Tensor
    out: Tensor
    y: Axis
    x: Axis
    flipped: bool = False
    tf32: bool = False
    bias: Tensor | None = None
    residual: Tensor | None = None
    activation: str = "none"
    before: Tensor | None = None

    @property
    def images(self) -> int:
        return self.out.shape[0]

    @property
    def groups(self) -> int:
        return self.out.shape[1]

    @property
    def channels(self) -> int:
        """Of the input, in each group."""
        return self.input.shape[CHANNEL]

    @property
    def filters(self) -> int:
        """In each group."""
        return self.out.shape[CHANNEL]

    @property
    def pixels(self) -> int:
        """Of the output, in all images."""
        return self.images * self.y.outputs * self.x.outputs

    @property
    def taps(self) -> int:
        return self.y.taps * self.x.taps

    @property
    def exact(self) -> bool:
        """Whether it is float32 that the Tensor Cores must not round."""
        return self.out.dtype is torch.float32 and not self.tf32

    @property
    def activation_name(self) -> str:
        """The template argument of `Output`."""
        return f"gemm::Activation::{self.activation.upper()}"

    def geometry(self) -> bytes:
        """The struct `Geometry`."""
        sizes = self.images, self.groups, self.channels, self.filters, self.flipped
        return self.y.struct() + self.x.struct() + struct.pack("<5i", *sizes)

    def output(self) -> tuple[Any, ...]:
        """The struct `Output`."""
        others = self.bias, self.residual, self.before
        packed = all(t is None or has_packs(t) for t in (self.out, self.residual, self.before))
        pointers = (NULL if tensor is None else tensor for tensor in others)
        return *images(self.out), *pointers, struct.pack("<2i", self.filters, packed)


def images(tensor: Tensor) -> tuple[Any, ...]:
    """The struct `Images`."""
    return tensor, strides_struct(tensor.stride())


def box(sizes: Sequence[int]) -> bytes:
    """The struct `Box`."""
    shifts = [(size - 1).bit_length() for size in sizes]
    multipliers = [((1 << s) - n << 32) // n + 1 for n, s in zip(sizes, shifts, strict=True)]
    return struct.pack(f"<{3 * len(sizes)}I", *sizes, *multipliers, *shifts)


def has_packs(tensor: Tensor) -> bool:
    """Whether each pixel's channels are whole, aligned packs."""
    return tensor.shape[CHANNEL] * tensor.itemsize % PACK_BYTES == 0 and is_aligned(tensor, CHANNEL)
