"""The weight gradient on sm_90: a GEMM over the pixels, with TMA fetching the windows."""

from hpclab.ops.convolution import hopper_walk, packing, splits
from hpclab.ops.convolution.hopper_walk import CHUNK, KERNELS, nhwc
from hpclab.ops.convolution.problem import Problem
from hpclab.ops.gemm import hopper_tiling, split_k
from hpclab.ops.gemm.hopper_tiling import Tiling, out_map, plan_struct
from hpclab.ops.gemm.product import Product, matrices
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div
from hpclab.runtime import target_of

SOURCE = f"{KERNELS}/weight_gradient.cu"
TILINGS = tuple(Tiling(rows, columns) for rows in (64, 128) for columns in (64, 128, 192, 256))
_DEPTH = 64  # pixels in a stage
FEW_SPLITS = 32


def choose(problem: Problem) -> tuple[Tiling, int]:
    """The tiling, and the parts that share the pixels."""
    columns = problem.taps * hopper_walk.chunks_of(problem) * CHUNK
    sizes = 1, problem.filters, columns, ceil_div(problem.pixels, _DEPTH)
    multiprocessors = target_of(problem.out.device).multiprocessors
    return hopper_tiling.choose(sizes, multiprocessors, TILINGS)


def launch(problem: Problem) -> None:
    run(problem, *choose(problem))


def run(problem: Problem, tiling: Tiling, parts: int) -> None:
    """Launch with the pixels cut into at most `parts` ranges of whole stages."""
    depth = _DEPTH * ceil_div(problem.pixels, _DEPTH * parts)
    parts, channels = ceil_div(problem.pixels, depth), hopper_walk.chunks_of(problem) * CHUNK
    gradient = hopper_walk.addressable(problem.out)
    if not hopper_walk.is_evenly_spaced(gradient, 0, 2):
        gradient = nhwc(packing.repacked(problem.out))[..., : problem.filters]
    a = gradient.flatten(0, 2).mT[None]
    (y,), (x,) = (hopper_walk.sweeps(axis, False) for axis in (problem.y, problem.x))
    windows = hopper_walk.windows_map(hopper_walk.addressable(problem.input), _DEPTH, y, x)

    weight = nhwc(problem.weight)
    is_matrix = weight.is_contiguous() and channels == problem.channels
    partials = None if is_matrix and parts == 1 else splits.workspace(problem, parts, channels)
    out = weight.flatten(1)[None] if partials is None else partials[:, 0].flatten(2)
    product = Product(a, a.mT, out[:1])  # for its sizes
    a_map, _ = tiling.a_map(a, along_k=False)
    to = out_map(out) if partials is None else a_map  # unused, but the parameter needs a value
    plan = plan_struct(tiling, a, a, True, parts, depth)
    walk = hopper_walk.walk_struct(problem, y, x)
    tiling.launch(
        kernel(SOURCE, "hopper::weight_gradient", tiling.name, a.dtype, out.dtype),
        parts * tiling.jobs(*out.shape[1:]),
        (a_map, windows, to, matrices(out), walk, product.shape(), plan),
    )
    if partials is None:
        return
    if is_matrix and parts <= FEW_SPLITS:
        split_k.finish(Product(a, a.mT, weight.flatten(1)[None]), out[:, None])
    else:
        splits.finish(problem, partials)
