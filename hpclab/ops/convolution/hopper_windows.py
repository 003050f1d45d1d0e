"""Any layer on sm_90: lesson 07's GEMM, with TMA fetching the windows."""

import functools
import itertools
import struct

from torch import Tensor

from hpclab.ops.convolution import hopper_walk
from hpclab.ops.convolution.hopper_walk import CHUNK, KERNELS, Sweep, nhwc
from hpclab.ops.convolution.problem import Problem
from hpclab.ops.gemm.hopper_tiling import LINE, Tiling
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import NULL, ceil_div
from hpclab.runtime import TensorMap, target_of

SOURCE = f"{KERNELS}/windows.cu"
_ALL = 2**31 - 1
_CLUSTER_START = 500  # cycles
_SPEEDS = {64: 0.8, 128: 0.96, 256: 1.0}  # of a wgmma, by its width

# An image's side is often 7 times a power of two, and then 192 pixels fill an H100's last wave.
# With one parcel for each warp, they have room for a fifth stage.
TILINGS = (
    Tiling(64, 64),
    Tiling(64, 128),
    Tiling(128, 64),
    Tiling(128, 128),
    Tiling(192, 64, slots=1),
    Tiling(192, 128, slots=1),
    Tiling(192, 128, 1, 2, slots=1),
    Tiling(128, 256),
)


@functools.lru_cache(maxsize=4096)
def choose(pixels: int, filters: int, steps: int, multiprocessors: int) -> Tiling:
    """As `hopper_tiling.cycles`, but filters are few and hot, so loads count for less."""

    def cycles(tiling: Tiling) -> float:
        blocks = tiling.jobs(pixels, filters) * tiling.cluster
        tile = (steps + 3) * tiling.rows * tiling.columns / 32 / _SPEEDS[tiling.columns]
        lines = tiling.rows // tiling.cluster + tiling.columns
        loading = blocks * steps * lines / multiprocessors / 3
        start = _CLUSTER_START if tiling.cluster > 1 else 0
        return ceil_div(blocks, multiprocessors) * tile + loading + start

    return min(TILINGS, key=cycles)


def run(problem: Problem, images: Tensor, filters: Tensor) -> None:
    """A launch for each phase, side by side. The operands are as `hopper_walk` gives them."""
    down, along = (hopper_walk.sweeps(axis, problem.flipped) for axis in (problem.y, problem.x))
    for (row, y), (column, x) in itertools.product(enumerate(down), enumerate(along)):
        results = [
            nhwc(problem.out if each is None else each)[
                :, row :: problem.y.spread, column :: problem.x.spread
            ]
            for each in (problem.out, problem.before, problem.residual)
        ]
        _run_phase(problem, images, filters, results, y, x, beside=row + column > 0)


def _residual_stages(tiling: Tiling) -> int:
    """`Residual::STAGES`."""
    return ceil_div(tiling.columns // CHUNK, (tiling.rows + tiling.columns) // tiling.rows)


def _first_loads(tiling: Tiling, filters: int, stages: int, multiprocessors: int) -> int:
    """How many of a block's tiles load filters: a lap of the ring, if every lap needs the same."""
    same_filters = multiprocessors // tiling.cluster % tiling.jobs(1, filters) == 0
    whole_tiles = stages > 0 and tiling.stages % stages == 0
    return tiling.stages // stages if same_filters and whole_tiles else _ALL


def _run_phase(
    problem: Problem,
    images: Tensor,
    filters: Tensor,
    results: list[Tensor],
    y: Sweep,
    x: Sweep,
    beside: bool,
) -> None:
    pixels, has_residual = problem.images * y.outputs * x.outputs, problem.residual is not None
    steps = len(y.weights) * len(x.weights) * hopper_walk.chunks_of(problem)
    multiprocessors = target_of(images.device).multiprocessors
    tiling = choose(pixels, problem.filters, steps, multiprocessors)
    stages = steps + has_residual * _residual_stages(tiling)
    first_loads = _first_loads(tiling, problem.filters, stages, multiprocessors)

    windows = hopper_walk.windows_map(images, tiling.rows // tiling.cluster_columns, y, x)
    taps, major = tiling.b_map(filters)
    maps = [
        TensorMap.im2col(each, (rows, CHUNK), LINE)
        for each, rows in zip(results, (16, 16, tiling.rows), strict=True)
    ]
    flags = has_residual, problem.before is not None, beside
    layer = (
        NULL if problem.bias is None else problem.bias,
        struct.pack("<7i4x", pixels, problem.filters, stages, first_loads, *flags),
    )
    template = tiling.name, images.dtype, major, problem.activation_name
    tiling.launch(
        kernel(SOURCE, "hopper::convolve_windows", *template),
        tiling.jobs(pixels, problem.filters),
        (windows, taps, *maps, hopper_walk.walk_struct(problem, y, x), layer),
    )
