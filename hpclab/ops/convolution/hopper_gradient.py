"""The weight gradient on sm_90: a GEMM over the pixels, with TMA fetching the windows."""

import math

from torch import Tensor

from hpclab.ops.convolution import hopper_walk, packing, splits
from hpclab.ops.convolution.hopper_walk import CHUNK, KERNELS, nhwc
from hpclab.ops.convolution.problem import Problem, box
from hpclab.ops.gemm import hopper_tiling, split_k
from hpclab.ops.gemm.hopper_tiling import LINE, Tiling, out_map, plan_struct
from hpclab.ops.gemm.product import Product, matrices
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div
from hpclab.runtime import TensorMap, target_of

SOURCE = f"{KERNELS}/weight_gradient.cu"
PATCH_SOURCE = f"{KERNELS}/patch_gradient.cu"
TILINGS = tuple(Tiling(rows, columns) for rows in (64, 128) for columns in (64, 128, 192, 256))
_DEPTH = 64  # pixels in a stage
_FEW_PARTS = 24
_MOST_CHANNELS = 65535 * CHUNK  # for a grid's second dimension
_SIDE, _FEWEST_TILES = 8, 4  # of a tile of pixels, and of a block's tiles
_PATCH_THREADS, _PATCH_SHARED = 416, (8 * 21 + 1) * 1024  # eight stages, and their barriers


def choose(problem: Problem) -> tuple[Tiling, int]:
    """The tiling, and the parts that share the pixels."""
    columns = problem.taps * hopper_walk.chunks_of(problem) * CHUNK
    sizes = 1, problem.filters, columns, ceil_div(problem.pixels, _DEPTH)
    multiprocessors = target_of(problem.out.device).multiprocessors
    return hopper_tiling.choose(sizes, multiprocessors, TILINGS)


def launch(problem: Problem) -> None:
    if _fills_patches(problem):
        run_on_patches(problem)
    else:
        run(problem, *choose(problem))


def _fills_patches(problem: Problem) -> bool:
    return (
        problem.filters <= CHUNK
        and problem.channels <= _MOST_CHANNELS
        and all(
            (a.taps, a.stride, a.dilation, a.outputs % _SIDE) == (3, 1, 1, 0)
            for a in (problem.y, problem.x)
        )
    )


def run_on_patches(problem: Problem) -> None:
    tiles = problem.images, problem.y.outputs // _SIDE, problem.x.outputs // _SIDE
    count, chunks = math.prod(tiles), hopper_walk.chunks_of(problem)
    room = target_of(problem.out.device).multiprocessors // chunks
    parts = max(min(room, count // _FEWEST_TILES), 1)
    partials = splits.workspace(problem, parts, chunks * CHUNK)
    maps = [
        TensorMap(hopper_walk.addressable(tensor), (1, side, side, CHUNK), LINE)
        for tensor, side in [(problem.out, _SIDE), (problem.input, _SIDE + 2)]
    ]
    sizes = count, problem.y.padding, problem.x.padding, problem.filters
    multiply = kernel(PATCH_SOURCE, "hopper::patch_gradient", problem.out.dtype)
    args = *maps, partials, box(tiles), *sizes
    multiply((parts, chunks), _PATCH_THREADS, args, _PATCH_SHARED, overlap=True)
    _finish(problem, partials)


def _is_matrix(problem: Problem) -> bool:
    """Whether the weights are laid out as the kernels' sums are."""
    return nhwc(problem.weight).is_contiguous() and problem.channels % CHUNK == 0


def _finish(problem: Problem, partials: Tensor) -> None:
    """Lesson 03's second kernel suits few parts, and lesson 04's many, or any layout."""
    if _is_matrix(problem) and len(partials) <= _FEW_PARTS:
        matrix = nhwc(problem.weight).flatten(1)[None]
        split_k.finish(Product(matrix, matrix, matrix), partials.flatten(3))  # it has no factors
    else:
        splits.finish(problem, partials)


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

    in_place = parts == 1 and _is_matrix(problem)
    partials = None if in_place else splits.workspace(problem, parts, channels)
    out = nhwc(problem.weight).flatten(1)[None] if partials is None else partials[:, 0].flatten(2)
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
    if partials is not None:
        _finish(problem, partials)
