"""The 128 bytes of a tensor map. A GPU's layout is undocumented, so the emulator has its own."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

MAP_BYTES = 128
MAGIC = b"hpclab tensormap"
# The driver's CUtensorMapDataType counts in this order.
ELEMENT_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16")

_LAYOUT = struct.Struct("<Q16sBBH5Q5Q5H6b4x")


class Walk(NamedTuple):
    """Where an im2col map's windows have their corners: along a row, and then down the rows."""

    lower: tuple[int, ...]  # the first, from an image's first pixel
    upper: tuple[int, ...]  # the furthest, from its last
    strides: tuple[int, ...]

    def places(self, sizes: Sequence[int]) -> list[range]:
        return [range(a, size + b, step) for size, a, b, step in zip(sizes, *self, strict=True)]


class Tiling(NamedTuple):
    """A tensor's shape and its box, the contiguous dimension first. Strides count bytes.

    An im2col map has a `walk`, and its box is so many channels of so many pixels.
    """

    type: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int
    walk: Walk | None = None

    def pack(self, address: int) -> bytes:
        extents = [
            n for each in (self.sizes, self.strides, self.box) for n in (*each, *[0] * 4)[:5]
        ]
        extents += [n for pair in self.walk for n in pair] if self.walk else [0] * 6
        kind = ELEMENT_TYPES.index(self.type)
        return _LAYOUT.pack(address, MAGIC, kind, len(self.sizes), self.swizzle, *extents)


def find_all(data: bytes) -> dict[int, Tiling]:
    """The maps among a launch's packed parameters, by their offsets."""
    starts = (found.start() - 8 for found in re.finditer(MAGIC, data))
    return {at: found[1] for at in starts if (found := unpack(data[at : at + MAP_BYTES]))}


def unpack(data: bytes) -> tuple[int, Tiling] | None:
    """The tensor's address and its tiling, or None if the bytes are not a map's."""
    address, magic, kind, rank, swizzle, *extents = _LAYOUT.unpack(data)
    if magic != MAGIC:
        return None
    sizes, strides, box = (tuple(extents[first : first + rank]) for first in (0, 5, 10))
    walk = Walk(*(tuple(extents[first : first + 2]) for first in (15, 17, 19)))
    mode = (box[:2], swizzle, walk) if all(walk.strides) else (box, swizzle)
    return address, Tiling(ELEMENT_TYPES[kind], sizes, strides, *mode)
