"""Shapes and strides, simplified and packed for the structs of `hpclab/layout.cuh`."""

import struct
from collections.abc import Sequence

import torch

PACK_BYTES = 16  # the widest load or store of one thread
NULL = bytes(8)  # a null pointer, as a field of a struct


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def power_of_two(least: int) -> int:
    """The smallest one that is `least` or more."""
    return 1 << max(least - 1, 0).bit_length()


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Its dimensions, from the largest stride to the smallest."""
    strides = tensor.stride()
    return sorted(range(len(strides)), key=lambda dim: -strides[dim])


def merge_dimensions(
    shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[list[int], list[list[int]]]:
    """The fewest dimensions that visit the same elements of several tensors in the same order.

    `strides` has a list for each tensor. The result has at least one dimension.
    """
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for dim, size in enumerate(shape):
        if size == 1:
            continue
        pairs = list(zip(merged, (steps[dim] for steps in strides), strict=True))
        if sizes and all(outer[-1] == step * size for outer, step in pairs):
            sizes[-1] *= size
            for outer, step in pairs:
                outer[-1] = step
        else:
            sizes.append(size)
            for outer, step in pairs:
                outer.append(step)
    return (sizes, merged) if sizes else ([1], [[1] for _ in strides])


def is_packable(tensor: torch.Tensor, strides: Sequence[int], dim: int, width: int) -> bool:
    """Whether `tensor`, seen with `strides`, holds aligned packs of `width` along `dim`."""
    others = [step for other, step in enumerate(strides) if other != dim % len(strides)]
    aligned = tensor.data_ptr() % (width * tensor.element_size()) == 0
    return strides[dim] == 1 and aligned and all(step % width == 0 for step in others)


def divisor_struct(value: int) -> bytes:
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << 64) // value + 1
    return struct.pack("<qQq", value, multiplier, shift)


def shape_struct(sizes: Sequence[int]) -> bytes:
    return b"".join(divisor_struct(max(size, 1)) for size in sizes)


def strides_struct(strides: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(strides)}q", *strides)
