"""The launch of the kernel that multiplies a few rows by int4 or int8 weights as they are."""

import struct
from dataclasses import astuple, dataclass

import torch
from torch import Tensor

from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import PACK_BYTES, ceil_div
from hpclab.runtime import Target, target_of

SOURCE = "06_quantization/kernels/w4a16/final.cu"
_SIZES = struct.Struct("<8i")
_NULL = bytes(8)
_DEPTH = 128  # the values of k that a warp takes from a stage
_SPANS = (128, 64, 32)
_LONGEST = 1 << 22  # a block counts its bytes in 32 bits
_MOST_ROWS = 128  # with more, it pays to dequantize the weights once


@dataclass(frozen=True)
class Tiling:
    """The kernel's struct of that name."""

    warps_n: int
    warps_k: int
    tiles_n: int
    tiles_m: int
    stages: int
    blocks: int = 1

    @property
    def outputs(self) -> int:
        return 16 * self.tiles_n * self.warps_n

    @property
    def rows(self) -> int:
        return 8 * self.tiles_m

    def shared_bytes(self, m: int, bits: int) -> int:
        rows, depth = min(m, self.rows), _DEPTH * self.warps_k
        x = ceil_div(rows * (2 * depth + 256 // bits), 128) * 128
        ring = self.stages * (self.outputs * depth * bits // 8 + x)
        return max(ring, self.warps_k * rows * (self.outputs + 4) * torch.float32.itemsize)


def bits_of(weight: Tensor) -> int:
    return 4 if weight.dtype == torch.uint8 else 8


def _span(k: int, group_size: int) -> int | None:
    """The longest run of k, of those that the kernel knows, that never straddles two groups."""
    return next((span for span in _SPANS if group_size >= k or group_size % span == 0), None)


def serves(x: Tensor, weight: Tensor, scale: Tensor, group_size: int) -> bool:
    """`x` is [..., k], with any strides."""
    k = x.shape[-1]
    turing = target_of(x.device).version < 80
    return (
        (x.dtype == torch.float16 or (x.dtype == torch.bfloat16 and not turing))
        and 0 < k <= _LONGEST
        and x.numel() <= _MOST_ROWS * k
        and (group_size >= k or k * group_size < 1 << 32)  # or dividing by multiplying is not exact
        and max(len(weight), scale.numel()) <= 1 << 30
        and weight.shape[1] % PACK_BYTES == 0
        and _span(k, group_size) is not None
    )


def choose(m: int, n: int, k: int, bits: int, target: Target) -> Tiling:
    return Tiling(2, 2, 1, ceil_div(min(m, 16), 8), 3)


def launch(
    out: Tensor,
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    bias: Tensor | None,
    group_size: int,
    tiling: Tiling | None = None,
    knobs=(256, 32, 0),
    source=SOURCE,
) -> None:
    """All the tensors are contiguous, and `serves` accepts them."""
    (m, k), n, bits = x.shape, len(weight), bits_of(weight)
    tiling = tiling or choose(m, n, k, bits, target_of(x.device))
    span = _span(k, group_size)
    assert span is not None
    tile = instance("w4a16::Tiling", *astuple(tiling))
    template = x.dtype, scale.dtype, bits, span, zero_point is not None, tile
    pointers = [_NULL if t is None else t for t in (x, weight, scale, zero_point, bias, out)]
    per_group = ceil_div(1 << 32, group_size) if group_size < k else 0
    sizes = _SIZES.pack(m, n, k, per_group, scale.numel() // n, *knobs)
    kernel(source, "w4a16::multiply", *template)(
        ceil_div(m, tiling.rows) * ceil_div(n, tiling.outputs),
        32 * tiling.warps_n * tiling.warps_k,
        ((*pointers, sizes),),
        shared_mem=tiling.shared_bytes(m, bits),
        overlap=True,
    )
