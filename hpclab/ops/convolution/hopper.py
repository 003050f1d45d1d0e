"""Which convolutions sm_90's own kernels serve, and which of them takes each."""

from dataclasses import replace

from hpclab.ops.convolution import (
    hopper_gradient,
    hopper_patches,
    hopper_walk,
    hopper_windows,
    packing,
)
from hpclab.ops.convolution.problem import Problem, has_packs
from hpclab.ops.elementwise.permute import copy_into
from hpclab.ops.gemm.hopper import can_count
from hpclab.ops.layout import PACK_BYTES, ceil_div
from hpclab.runtime import target_of

_FEWEST = 32  # channels and filters: with less, most of a tile would be zeros
_DEEP = 512  # terms in a sum, from which the faster product repays a copy of its result

launch_weight_gradient = hopper_gradient.launch


def serves(problem: Problem, of_weight: bool) -> bool:
    """Of the problems that `implicit` serves."""
    depth = problem.taps * hopper_walk.chunks_of(problem) * hopper_walk.CHUNK
    tiles = ceil_div(problem.filters, 64) * ceil_div(depth if of_weight else problem.pixels, 64)
    return (
        problem.out.itemsize == 2
        and target_of(problem.out.device).hopper
        and problem.groups == 1
        and min(problem.channels, problem.filters) >= _FEWEST
        and can_count(problem.pixels, depth, tiles)
        and hopper_walk.can_walk(problem)
        and (of_weight or _stores_in_place(problem) or _repays_a_copy(problem))
    )


def _stores_in_place(problem: Problem) -> bool:
    results = problem.out, problem.residual, problem.before
    return all(each is None or has_packs(each) for each in results)


def _repays_a_copy(problem: Problem) -> bool:
    terms = problem.taps * problem.channels // (problem.y.spread * problem.x.spread)
    return problem.filters * problem.out.itemsize % PACK_BYTES == 0 and terms >= _DEEP


def launch(problem: Problem) -> None:
    if _stores_in_place(problem):
        family = hopper_patches if hopper_patches.serves(problem) else hopper_windows
        images = hopper_walk.addressable(problem.input)
        family.run(problem, images, hopper_walk.filters_by_tap(problem.weight))
    else:
        _launch_through_nhwc(problem)


def _launch_through_nhwc(problem: Problem) -> None:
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
