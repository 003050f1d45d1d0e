"""Launch the int8 GEMMs: lesson 06's on any target, and lesson 07's on sm_90.

`a` is [m, k], `b` is [k, n] and `out` a contiguous [m, n]. The scales are [m, 1] and [1, n],
expanded if need be, and `bias` is [n]. If `out` is int32, all three are None.
"""

from torch import Tensor

from hpclab.ops.gemm import hopper_scaled, hopper_tiling, mma
from hpclab.ops.gemm.product import Product, is_aligned, matrices
from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import PACK_BYTES
from hpclab.runtime import target_of

PORTABLE = "06_quantization/kernels/w8a8/final.cu"
HOPPER = "07_cuda13/kernels/int8/final.cu"


def portable(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    bias: Tensor | None,
    out: Tensor,
) -> None:
    addend = None if bias is None else bias.expand(1, *out.shape)
    product = Product(a[None], b[None], out[None], addend)
    _, m, n, k = product.sizes
    packed = k % PACK_BYTES == 0 and is_aligned(a, 1) and is_aligned(b, 0)
    # Two int8s take the room and the time of one of the values that the rule counts.
    tiling, _ = mma.choose(1, m, n, k // 2, target_of(a.device), packed, may_split=False)
    whole = packed and m % tiling.m == n % tiling.n == k % tiling.k_bytes == 0
    reading = instance("tensor::Reading", "hpclab::Major::K", packed, whole)
    scales = *matrices(_batched(scale_a)), *matrices(_batched(scale_b))
    args = matrices(product.a), matrices(product.b), scales, product.shape(), product.epilogue()
    multiply = kernel(PORTABLE, "w8a8::multiply", tiling.name, reading, out.dtype)
    multiply(tiling.tiles(1, m, n), tiling.threads, args, tiling.shared_memory)


def hopper(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    bias: Tensor | None,
    out: Tensor,
) -> None:
    tiling = hopper_scaled.tiling_for(a, b, hopper_tiling.TILINGS)
    multiply = kernel(HOPPER, "hopper::integers", tiling.name, out.dtype, scale_a is not None)
    hopper_scaled.run(multiply, tiling, a, b, (scale_a, scale_b, bias), out)


def _batched(scale: Tensor | None) -> Tensor | None:
    return None if scale is None else scale[None]
