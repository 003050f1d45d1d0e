"""The launch of the kernel that multiplies a few rows by int4 or int8 weights as they are."""

import functools
import struct
from dataclasses import astuple, dataclass, replace

import torch
from torch import Tensor

from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import NULL, PACK_BYTES, ceil_div, power_of_two
from hpclab.runtime import Target, target_of

SOURCE = "06_quantization/kernels/w4a16/final.cu"
_SIZES = struct.Struct("<3i3I")
_DEPTH = 128  # the values of k that a warp takes from a stage
_SPANS = (128, 64, 32)
_LONGEST = 1 << 22  # a block counts its bytes in 32 bits
_MOST_SCALES = 1 << 29  # and those of all the scales
_MOST_ROWS = 192  # with more, it pays to dequantize the weights once


@dataclass(frozen=True)
class Format:
    """The kernel's struct of that name."""

    bits: int
    scale: torch.dtype
    span: int
    zero_points: bool


@dataclass(frozen=True)
class Tiling:
    """The kernel's struct of that name."""

    warps_n: int
    warps_k: int
    tiles_n: int
    rows: int
    stages: int = 3
    blocks: int = 1

    @property
    def outputs(self) -> int:
        return 16 * self.tiles_n * self.warps_n

    def shared_bytes(self, m: int, format: Format) -> int:
        """For the ring of the kernel's `Stage`, and later for the warps' sums."""
        rows, depth = min(m, self.rows), _DEPTH * self.warps_k
        scales = (1 + format.zero_points) * 4 * (depth // format.span + 1)
        stage = self.outputs * (depth * format.bits // 8 + scales)
        stage += rows * (2 * depth + 256 // format.bits)
        sums = self.warps_k * rows * (self.outputs + 4) * torch.float32.itemsize
        return max(self.stages * ceil_div(stage, 128) * 128, sums)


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
        and (group_size >= k or k * group_size < 1 << 32)  # or dividing by multiplying is not exact
        and x.numel() <= _MOST_ROWS * k
        and max(weight.shape[0], scale.numel()) <= _MOST_SCALES
        and weight.shape[1] % PACK_BYTES == 0
        and _span(k, group_size) is not None
    )


@functools.lru_cache(maxsize=1024)
def choose(m: int, n: int, k: int, format: Format, target: Target) -> Tiling:
    """Every block reads all of x, so the more rows it has, the fewer and wider the blocks."""
    rows = 1 if m == 1 else min(max(power_of_two(m), 8), 64)
    share = ceil_div(n * ceil_div(m, rows), 16 * target.multiprocessors)  # an SM's tiles of outputs
    if m == 1 and share == 1:  # a block is all that its SM has, so it needs many warps
        tiling = Tiling(1, 16, 1, rows, blocks=2) if k >= 8192 else Tiling(1, 8, 1, rows, blocks=4)
    elif m == 1:
        tiling = Tiling(1, 4, 2, rows, blocks=4)
    elif m <= 16 and share <= 8:
        tiling = Tiling(1, 8 if share <= 2 else 4, share, rows)
    elif m <= 16:
        tiling = Tiling(1, 4, 4, rows, blocks=2)
    else:
        warps_n = min(ceil_div(share, 2), 4)
        tiling = Tiling(warps_n, 2 if warps_n > 2 else 4, min(share, 2), rows)
    while tiling.shared_bytes(m, format) > target.shared_memory:
        tiling = _smaller(tiling)
    return tiling


def _smaller(tiling: Tiling) -> Tiling:
    if tiling.stages > 2:
        return replace(tiling, stages=tiling.stages - 1)
    if tiling.warps_k > 2:
        return replace(tiling, warps_k=tiling.warps_k // 2, stages=3)
    if tiling.rows > 16:
        return replace(tiling, rows=tiling.rows // 2)
    return replace(tiling, tiles_n=ceil_div(tiling.tiles_n, 2), warps_n=ceil_div(tiling.warps_n, 2))


def launch(
    out: Tensor,
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    bias: Tensor | None,
    group_size: int,
) -> None:
    """All the tensors are contiguous and aligned, `x` is [m, k], and `serves` accepts them."""
    (m, k), n = x.shape, len(weight)
    span = _span(k, group_size)
    assert span is not None
    format = Format(
        4 if weight.dtype == torch.uint8 else 8, scale.dtype, span, zero_point is not None
    )
    target = target_of(x.device)
    tiling = choose(m, n, k, format, target)
    blocks = ceil_div(m, tiling.rows) * ceil_div(n, tiling.outputs)
    shared = tiling.shared_bytes(m, format)
    if tiling.tiles_n > 2 and tiling.blocks == 1:
        # If two of these fitted an SM, an early start would put both on one that lies idle.
        shared = max(shared, target.shared_memory // 2 + 1024)
    lead = 1 if blocks > 2 * target.multiprocessors else 2
    per_group = ceil_div(1 << 32, group_size) if group_size < k else 0
    pointers = [NULL if t is None else t for t in (x, weight, scale, zero_point, bias, out)]
    problem = *pointers, _SIZES.pack(m, n, k, per_group, scale.numel() // n, lead)
    codes = instance("w4a16::Format", *astuple(format))
    tile = instance("w4a16::Tiling", *astuple(tiling))
    kernel(SOURCE, "w4a16::multiply", x.dtype, codes, tile)(
        blocks, 32 * tiling.warps_n * tiling.warps_k, (problem,), shared_mem=shared, overlap=True
    )
