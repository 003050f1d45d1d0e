"""A convolution's windows in the terms of TMA's im2col mode, and its tensors as TMA takes them."""

import math
import struct
from dataclasses import dataclass

from torch import Tensor

from hpclab.ops.convolution import packing
from hpclab.ops.convolution.problem import Axis, Problem, box
from hpclab.ops.gemm.hopper_tiling import LINE, is_addressable
from hpclab.ops.layout import ceil_div, merge_dimensions
from hpclab.runtime import TensorMap

KERNELS = "07_cuda13/kernels/convolution"
CHUNK = 64  # channels in a line of shared memory
_CORNERS, _MOST_OFFSET, _MOST_STRIDE = range(-128, 128), 255, 8


@dataclass(frozen=True)
class Sweep:
    """The struct `Sweep`, for the outputs along one axis whose number leaves one remainder."""

    inputs: int
    outputs: int
    first: int
    stride: int
    tap_step: int
    weights: range  # its taps' places along this axis of a filter

    @property
    def upper(self) -> int:
        """Where the last window lies, from the last input."""
        return self.first + (self.outputs - 1) * self.stride - (self.inputs - 1)

    @property
    def fits(self) -> bool:
        """Whether a map and a copy have the bits to say it."""
        return (
            self.first in _CORNERS
            and self.upper in _CORNERS
            and self.stride <= _MOST_STRIDE
            and (len(self.weights) - 1) * self.tap_step <= _MOST_OFFSET
        )

    def struct(self, weight_stride: int) -> bytes:
        taps = len(self.weights), self.tap_step, self.weights.step * weight_stride
        return struct.pack("<5i", self.first, self.stride, *taps)


def sweeps(axis: Axis, flipped: bool) -> list[Sweep]:
    """One for each phase that has outputs, as `Axis::phase` of lesson 04 finds them."""
    common, found = math.gcd(axis.spread, axis.dilation), []
    for remainder in range(min(axis.spread, axis.outputs)):
        start, step = remainder - axis.padding, axis.spread // common
        meets = (t for t in range(step) if (start + t * axis.dilation) % axis.spread == 0)
        tap = next(meets, axis.taps)
        weights = range(axis.taps)[:: -1 if flipped else 1][tap::step]
        first = (start + tap * axis.dilation) // axis.spread if weights else 0
        outputs = ceil_div(axis.outputs - remainder, axis.spread)
        stride = axis.stride if outputs > 1 else 1
        found.append(Sweep(axis.inputs, outputs, first, stride, axis.dilation // common, weights))
    return found


def can_walk(problem: Problem) -> bool:
    return all(
        axis.spread <= _MOST_STRIDE and all(each.fits for each in sweeps(axis, problem.flipped))
        for axis in (problem.y, problem.x)
    )


def chunks_of(problem: Problem) -> int:
    return ceil_div(problem.channels, CHUNK)


def walk_struct(problem: Problem, y: Sweep, x: Sweep) -> bytes:
    first = y.weights.start * problem.x.taps + x.weights.start
    outputs = box((problem.images, y.outputs, x.outputs))
    rest = struct.pack("<2i", first, chunks_of(problem))
    return outputs + y.struct(problem.x.taps) + x.struct(1) + rest


def windows_map(images: Tensor, pixels: int, y: Sweep, x: Sweep) -> TensorMap:
    lower, upper, stride = (y.first, x.first), (y.upper, x.upper), (y.stride, x.stride)
    return TensorMap.im2col(images, (pixels, CHUNK), LINE, lower=lower, upper=upper, stride=stride)


def nhwc(tensor: Tensor) -> Tensor:
    """A problem's tensor of one group as [images, rows, columns, channels]."""
    return tensor[:, 0].permute(0, 2, 3, 1)


def addressable(tensor: Tensor) -> Tensor:
    """`nhwc(tensor)`, or if no map can describe that a dense copy."""
    if TensorMap.can_describe(images := nhwc(tensor)):
        return images
    return nhwc(packing.repacked(tensor))[..., : images.shape[3]]


def is_evenly_spaced(tensor: Tensor, first: int, last: int) -> bool:
    """Whether these dimensions flatten into one without a copy."""
    dims = slice(first, last + 1)
    return len(merge_dimensions(tensor.shape[dims], [tensor.stride()[dims]])[0]) == 1


def filters_by_tap(weight: Tensor) -> Tensor:
    """[taps, channels, filters], which TMA can load along one of the last two."""

    def by_tap(filters: Tensor) -> Tensor:
        return filters.flatten(1, 2).permute(1, 2, 0)

    filters = nhwc(weight)
    if is_evenly_spaced(filters, 1, 2) and is_addressable(by_tap(filters)):
        return by_tap(filters)
    return by_tap(nhwc(packing.repacked(weight))[..., : filters.shape[3]])
