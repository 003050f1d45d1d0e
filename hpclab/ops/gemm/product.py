"""What every GEMM kernel is given. The structs mirror lessons/03_gemm/kernels/product.cuh."""

import struct
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hpclab.ops.layout import NULL, PACK_BYTES

_STRIDES = struct.Struct("<3q")
_SHAPE = struct.Struct("<4i")


@dataclass(frozen=True, slots=True)
class Product:
    """`out = activation(alpha * (a @ b) + beta * addend)`, in one dtype and on one device.

    Every size is at least 1 and below 2^31, but k may be 0. Any tensor may start at any element.

    Attributes:
        a: [batch, m, k], with any strides.
        b: [batch, k, n], with any strides.
        out: [batch, m, n], with contiguous rows.
        addend: [batch, m, n], with any strides. A bias is expanded to it.
        activation: "none", "relu", "gelu", "gelu_tanh" or "silu".
        before: With an activation, it may receive the activation's input. It has `out`'s strides.
        tf32: Whether float32 operands may be rounded to TF32.
    """

    a: Tensor
    b: Tensor
    out: Tensor
    addend: Tensor | None = None
    alpha: float = 1.0
    beta: float = 1.0
    activation: str = "none"
    before: Tensor | None = None
    tf32: bool = False

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """batch, m, n and k."""
        batch, m, n = self.out.shape
        return batch, m, n, self.a.shape[2]

    @property
    def activation_name(self) -> str:
        """The template argument of `Epilogue`."""
        return f"gemm::Activation::{self.activation.upper()}"

    def shape(self) -> bytes:
        """The struct `Shape`."""
        return _SHAPE.pack(*self.sizes)

    def epilogue(self) -> tuple[Any, ...]:
        """The struct `Epilogue`."""
        before = NULL if self.before is None else self.before
        scales = float(self.alpha), float(self.beta)
        return *matrices(self.out), *matrices(self.addend), before, *scales


def matrices(tensor: Tensor | None) -> tuple[Any, ...]:
    """The struct `Matrices`, for a tensor of three dimensions."""
    if tensor is None:
        return NULL, _STRIDES.pack(0, 0, 0)
    return tensor, _STRIDES.pack(*tensor.stride())


def is_aligned(tensor: Tensor, dim: int) -> bool:
    """Whether `dim` is contiguous, and each run along it starts on a multiple of 16 bytes."""
    pack = PACK_BYTES // tensor.element_size()
    for index, (size, step) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        if size > 1 and (step != 1 if index == dim else step % pack):
            return False
    return tensor.data_ptr() % PACK_BYTES == 0
