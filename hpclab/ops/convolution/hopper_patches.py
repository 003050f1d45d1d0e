"""3x3 layers of few channels on sm_90: the filters stay in shared memory, and patches pass by."""

import math
import struct

from torch import Tensor

from hpclab.ops.convolution.hopper_walk import CHUNK, KERNELS, nhwc
from hpclab.ops.convolution.problem import Problem, box
from hpclab.ops.gemm.hopper_tiling import LINE, Tiling
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import NULL, ceil_div
from hpclab.runtime import TensorMap, target_of

SOURCE = f"{KERNELS}/final.cu"
_WIDTH, _HEIGHTS = 8, (28, 24, 20, 16)  # of a tile
_FILTERS, _STAGES, _THREADS = 64, 4, 288
_MOST_WASTE = 1.5


def _height(problem: Problem) -> int:
    return min(_HEIGHTS, key=lambda height: ceil_div(problem.y.outputs, height) * (height + 2))


def _tiles(problem: Problem, height: int) -> tuple[int, int, int]:
    return problem.images, ceil_div(problem.y.outputs, height), ceil_div(problem.x.outputs, _WIDTH)


def serves(problem: Problem) -> bool:
    """Of the problems that `hopper` serves."""
    height = _height(problem)
    covered = math.prod(_tiles(problem, height)) * height * _WIDTH
    return (
        all(
            (a.taps, a.stride, a.dilation, a.spread) == (3, 1, 1, 1) for a in (problem.y, problem.x)
        )
        and problem.channels <= CHUNK
        and problem.filters <= 2 * _FILTERS
        and problem.before is None
        and covered <= _MOST_WASTE * problem.pixels
    )


def run(problem: Problem, images: Tensor, filters: Tensor) -> None:
    """The operands are as `hopper_walk` gives them."""
    height = _height(problem)
    tiles, across = _tiles(problem, height), ceil_div(problem.filters, _FILTERS)
    patches = TensorMap(images, (1, height + 2, _WIDTH + 2, CHUNK), LINE)
    taps, major = Tiling(64, _FILTERS).b_map(filters)
    out, residual = (
        TensorMap(nhwc(problem.out if each is None else each), (1, height, _WIDTH, _FILTERS), LINE)
        for each in (problem.out, problem.residual)
    )
    facts = problem.y.padding, problem.x.padding, problem.filters, problem.flipped
    layer = (
        NULL if problem.bias is None else problem.bias,
        box(tiles) + struct.pack("<6i4x", math.prod(tiles), *facts, problem.residual is not None),
    )
    stage = 1024 * ceil_div(math.prod(patches.box) * images.itemsize, 1024)
    shared = problem.taps * _FILTERS * LINE + _STAGES * stage + 1024
    room = max(target_of(images.device).multiprocessors // across, 1)
    template = images.dtype, height, major, problem.activation_name
    convolve = kernel(SOURCE, "hopper::convolve_patches", *template)
    args = patches, taps, out, residual, layer
    convolve((min(math.prod(tiles), room), across), _THREADS, args, shared, overlap=True)
