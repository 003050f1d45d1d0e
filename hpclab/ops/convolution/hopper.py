"""Convolutions on sm_90: lesson 07's GEMM, with TMA fetching the windows."""

import itertools
import struct
from dataclasses import replace

from torch import Tensor

from hpclab.ops.convolution import hopper_gradient, hopper_patches, hopper_walk, packing
from hpclab.ops.convolution.hopper_walk import CHUNK, KERNELS, Sweep, nhwc
from hpclab.ops.convolution.problem import Problem, has_packs
from hpclab.ops.elementwise.permute import copy_into
from hpclab.ops.gemm.hopper import can_count
from hpclab.ops.gemm.hopper_tiling import LINE, Tiling
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div
from hpclab.runtime import TensorMap, target_of

SOURCE = f"{KERNELS}/windows.cu"
_FEWEST = 32  # channels and filters: with less, most of a tile would be zeros
_ALL = 2**31 - 1
_DEEP = 512  # terms in a sum, from which the faster product repays a copy of its result
RESIDENT = [True]

TILINGS = (
    Tiling(64, 64),
    Tiling(64, 128),
    *(Tiling(rows, columns) for rows in (128, 192) for columns in (64, 128)),
    Tiling(128, 256),
)

launch_weight_gradient = hopper_gradient.launch


def serves(problem: Problem, of_weight: bool = False) -> bool:
    """Of the problems that `implicit` serves."""
    depth = problem.taps * hopper_walk.chunks_of(problem) * CHUNK
    tiles = ceil_div(problem.filters, 64) * ceil_div(depth if of_weight else problem.pixels, 64)
    return (
        problem.out.itemsize == 2
        and target_of(problem.out.device).hopper
        and problem.groups == 1
        and min(problem.channels, problem.filters) >= _FEWEST
        and can_count(problem.pixels, depth, tiles)
        and hopper_walk.can_walk(problem)
        and (of_weight or _stores_in_place(problem) or _may_copy(problem))
    )


def _stores_in_place(problem: Problem) -> bool:
    results = problem.out, problem.residual, problem.before
    return all(each is None or has_packs(each) for each in results)


def _may_copy(problem: Problem) -> bool:
    terms = problem.taps * problem.channels // (problem.y.spread * problem.x.spread)
    return problem.filters % 8 == 0 and terms >= _DEEP


def launch(problem: Problem) -> None:
    """Results that are not NHWC pass through tensors that are."""
    if not _stores_in_place(problem):
        out, residual, before = problem.out, problem.residual, problem.before
        inner = replace(
            problem,
            out=packing.channels_last(out, problem.filters),
            residual=None if residual is None else packing.repacked(residual),
            before=None if before is None else packing.channels_last(out, problem.filters),
        )
        launch(inner)
        for final, result in (out, inner.out), (before, inner.before):
            if final is not None and result is not None:
                copy_into(final, result)
        return
    images = hopper_walk.addressable(problem.input)
    filters = hopper_walk.filters_by_tap(problem.weight)
    if hopper_patches.serves(problem):
        hopper_patches.run(problem, images, filters)
    else:
        run(problem, images, filters)


def choose(pixels: int, filters: int, steps: int, multiprocessors: int) -> Tiling:
    from hpclab.ops.gemm import hopper_tiling

    return hopper_tiling.choose((1, pixels, filters, steps), multiprocessors, TILINGS, False)[0]


def run(problem: Problem, images: Tensor, filters: Tensor, tiling: Tiling | None = None) -> None:
    """A launch for each phase, side by side. The operands are as `hopper_walk` gives them."""
    down, along = (hopper_walk.sweeps(axis, problem.flipped) for axis in (problem.y, problem.x))
    for (row, y), (column, x) in itertools.product(enumerate(down), enumerate(along)):
        part = (
            slice(None),
            slice(row, None, problem.y.spread),
            slice(column, None, problem.x.spread),
        )
        results = [
            nhwc(problem.out if each is None else each)[part]
            for each in (problem.out, problem.before, problem.residual)
        ]
        _run_phase(problem, images, filters, results, y, x, tiling, beside=row + column > 0)


def _residual_stages(tiling: Tiling) -> int:
    return ceil_div(tiling.columns // 64, (tiling.rows + tiling.columns) // tiling.rows)


def _run_phase(
    problem: Problem,
    images: Tensor,
    filters: Tensor,
    results: list[Tensor],
    y: Sweep,
    x: Sweep,
    tiling: Tiling | None,
    beside: bool,
) -> None:
    pixels, has_residual = problem.images * y.outputs * x.outputs, problem.residual is not None
    steps = len(y.weights) * len(x.weights) * hopper_walk.chunks_of(problem)
    multiprocessors = target_of(images.device).multiprocessors
    tiling = tiling or choose(pixels, problem.filters, steps, multiprocessors)
    stages = steps + has_residual * _residual_stages(tiling)
    across = tiling.jobs(1, problem.filters)
    keeps_filters = (
        RESIDENT[0]
        and stages
        and not tiling.stages % stages
        and not multiprocessors // tiling.cluster % across
    )
    first_loads = tiling.stages // stages if keeps_filters else _ALL

    windows = hopper_walk.windows_map(images, tiling.rows // tiling.cluster_columns, y, x)
    taps, major = tiling.b_map(filters)
    maps = [
        TensorMap.im2col(each, (rows, CHUNK), LINE)
        for each, rows in zip(results, (16, 16, tiling.rows), strict=True)
    ]
    flags = has_residual, problem.before is not None, beside
    layer = (
        bytes(8) if problem.bias is None else problem.bias,
        struct.pack("<7i4x", pixels, problem.filters, stages, first_loads, *flags),
    )
    template = tiling.name, images.dtype, major, problem.activation_name
    tiling.launch(
        kernel(SOURCE, "hopper::convolve_windows", *template),
        tiling.jobs(pixels, problem.filters),
        (windows, taps, *maps, hopper_walk.walk_struct(problem, y, x), layer),
    )
