"""Launch lesson 07's GEMMs of one-byte operands, on sm_90."""

from collections.abc import Sequence

from torch import Tensor

from hpclab.ops.gemm import hopper_tiling
from hpclab.ops.gemm.hopper import can_count
from hpclab.ops.gemm.hopper_tiling import LINE, Tiling, is_storable, out_map, plan_struct
from hpclab.ops.gemm.product import Product, matrices
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div
from hpclab.runtime import Kernel, TensorMap, target_of

SOURCE = "07_cuda13/kernels/fp8/final.cu"

# The kernel promotes 128 columns at a time, and a scale by block covers as many.
_TILINGS = tuple(each for each in hopper_tiling.TILINGS if each.columns in (64, 128, 256))


def serves(a: Tensor, b: Tensor) -> bool:
    """`a` is [m, k] and `b` [k, n]. wgmma cannot transpose bytes, so both must run along k."""
    (m, k), n = a.shape, b.shape[1]
    return (
        target_of(a.device).hopper
        and can_count(m, n, k, ceil_div(m, 64) * ceil_div(n, 64))
        and TensorMap.can_describe(a)
        and TensorMap.can_describe(b.mT)
    )


def launch(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    by_block: bool,
    bias: Tensor | None,
    out: Tensor,
) -> None:
    """Fill `out`, which is [m, n] with contiguous rows. `bias` is [n], in `out`'s dtype.

    The scales are float32, with any strides. By block they are [m, k / 128] and
    [k / 128, n / 128], rounded up. Otherwise they are [m, 1] and [1, n], expanded if need be.
    """
    tiling = tiling_for(a, b, _TILINGS)
    multiply = kernel(SOURCE, "hopper::scaled", tiling.name, a.dtype, b.dtype, out.dtype, by_block)
    run(multiply, tiling, a, b, (scale_a, scale_b, bias), out)


def tiling_for(a: Tensor, b: Tensor, tilings: Sequence[Tiling]) -> Tiling:
    (m, k), n = a.shape, b.shape[1]
    sizes, multiprocessors = (1, m, n, ceil_div(k, LINE)), target_of(a.device).multiprocessors
    return hopper_tiling.choose(sizes, multiprocessors, tilings, may_split=False)[0]


def run(
    multiply: Kernel,
    tiling: Tiling,
    a: Tensor,
    b: Tensor,
    factors: Sequence[Tensor | None],
    out: Tensor,
) -> None:
    """Launch the FP8 or the int8 kernel. `factors` are the two scales and the bias."""
    product = Product(a[None], b[None], out[None])
    _, m, n, k = product.sizes
    (a_map, _), (b_map, _) = tiling.a_map(product.a), tiling.b_map(product.b)
    by_tma = is_storable(product.out)
    to = out_map(product.out) if by_tma else a_map  # unused, but the parameter needs a value
    batched = (None if x is None else x[(None,) * (3 - x.ndim)] for x in (out, *factors))
    plan = plan_struct(tiling, product.a, product.b, by_tma, 1, k)
    args = a_map, b_map, to, *map(matrices, batched), product.shape(), plan
    tiling.launch(multiply, tiling.jobs(m, n), args)
