"""Products that are summed in a float32 matrix, whatever the dtype of their factors."""

from torch import Tensor

from hpclab.ops.gemm import hopper, hopper_tiling
from hpclab.ops.gemm.batches import multiply_into
from hpclab.ops.gemm.product import Product
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div
from hpclab.runtime import target_of

SOURCE = "07_cuda13/kernels/gemm/accumulate.cu"


def accumulate(out: Tensor, a: Tensor, b: Tensor, onto: bool) -> None:
    """Write `a @ b` to a contiguous `out`, or add it `onto` that. All three are matrices."""
    product = Product(a[None], b[None], out[None])
    if hopper.serves(product) and hopper_tiling.is_storable(product.out):
        _, m, n, k = product.sizes
        sizes = 1, m, n, ceil_div(k * a.itemsize, hopper_tiling.LINE)
        tiling, splits = hopper_tiling.choose(sizes, target_of(out.device).multiprocessors)
        if splits == 1:
            return _launch(product, tiling, onto)
    multiply_into(out, a, b, out if onto else None)
    return None


def _launch(product: Product, tiling: hopper_tiling.Tiling, onto: bool) -> None:
    _, m, n, k = product.sizes
    (a_map, a_major), (b_map, b_major) = tiling.a_map(product.a), tiling.b_map(product.b)
    plan = hopper_tiling.plan_struct(tiling, product.a, product.b, True, 1, k)
    tiling.launch(
        kernel(SOURCE, "hopper::accumulate", tiling.name, product.a.dtype, a_major, b_major),
        tiling.jobs(m, n),
        (a_map, b_map, hopper_tiling.out_map(product.out), product.shape(), plan, onto),
    )
