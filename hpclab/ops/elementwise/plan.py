"""Choose the instance of the pointwise kernel, and its grid, for some operands."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from hpclab.ops import layout
from hpclab.ops.kernels import instance, kernel
from hpclab.runtime import Module
from hpclab.runtime.repeated import RepeatedLaunch

Operand = torch.Tensor | float


def is_number(operand: Operand, device: torch.device) -> bool:
    """Torch lets a 0-d CPU tensor stand for a number beside tensors on another device."""
    return not isinstance(operand, torch.Tensor) or operand.device != device


def make_plan(
    source: Module,
    function: str,
    out: torch.Tensor,
    inputs: Sequence[Operand],
    name: str = "pointwise",
) -> RepeatedLaunch:
    """A launch for `(out, *inputs)`, or others with their shapes, strides, dtypes and alignment.

    A kernel of another `name` must have the same parameters.
    """
    operands = [out, *inputs]
    numbers = [is_number(operand, out.device) for operand in operands]
    tensors = [t for t in operands if isinstance(t, torch.Tensor) and t.device == out.device]

    # Walk the output in the order of its memory, so that neighbouring threads store side by side.
    order = layout.memory_order(out)
    broadcast = [_broadcast_strides(tensor, out.shape) for tensor in tensors]
    sizes, strides = layout.merge_dimensions(
        [out.shape[dim] for dim in order], [[steps[dim] for dim in order] for steps in broadcast]
    )
    width = _pack_width(tensors, sizes, strides)
    threads, loads = block_shape(width, tensors)

    types: list[str] = []
    structs: list[bytes | None] = []
    views = zip(tensors, strides, strict=True)
    for number in numbers:
        if number:
            types.append("Number")
            structs.append(None)
        else:
            tensor, steps = next(views)
            kind = "Repeated" if steps[-1] == 0 and len(types) > 0 else "Packed"
            types.append(instance(kind, tensor.dtype, len(sizes)))
            structs.append(layout.strides_struct(steps))

    in_packs = [*sizes[:-1], sizes[-1] // width]
    packs, tail = math.prod(in_packs), sizes[-1] % width
    shape = layout.shape_struct(in_packs)

    def arguments(operands: Sequence[Operand]) -> tuple[Any, ...]:
        pairs = zip(operands, structs, strict=True)
        return packs, tail, shape, *[(x, steps) if steps else (float(x),) for x, steps in pairs]

    pointwise = kernel(source, name, function, width, threads, loads, len(sizes), *types)
    grid = layout.ceil_div(max(packs, tail), threads * loads)
    return RepeatedLaunch(pointwise, grid, threads, arguments)


def block_shape(width: int, tensors: Sequence[torch.Tensor]) -> tuple[int, int]:
    """The threads of a block, and the packs that each takes to have 16 bytes in flight."""
    pack_bytes = width * max(tensor.element_size() for tensor in tensors)
    loads = max(layout.PACK_BYTES // pack_bytes, 1)
    return (512 if loads == 1 else 256), loads


def _broadcast_strides(tensor: torch.Tensor, shape: Sequence[int]) -> list[int]:
    own = [step * (size > 1) for size, step in zip(tensor.shape, tensor.stride(), strict=True)]
    return [0] * (len(shape) - len(own)) + own


def _pack_width(tensors: Sequence[torch.Tensor], sizes: list[int], strides: list[list[int]]) -> int:
    """The most elements that every tensor can move at once. Only one dimension may leave a tail."""
    moving = [(t, steps) for t, steps in zip(tensors, strides, strict=True) if steps[-1] != 0]
    width = layout.PACK_BYTES // max((t.element_size() for t, _ in moving), default=4)
    while width > 1:
        divides = len(sizes) == 1 or sizes[-1] % width == 0
        if divides and all(layout.is_packable(t, steps, -1, width) for t, steps in moving):
            break
        width //= 2
    return width
