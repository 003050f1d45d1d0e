"""Where the bytes of a TMA box lie: in its tensor, and in shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from . import tensor_maps
from .addressing import Access, find
from .datatypes import TYPES, Array
from .errors import Fault, Site
from .memory import WINDOW_BITS, WINDOWS, Region
from .tensor_maps import MAP_BYTES, Tiling

if TYPE_CHECKING:
    from .registers import Lanes

PIECE_BYTES = 16  # What bulk copies move, and what a swizzle permutes.
_BOX_ALIGNMENT = _LINE_BYTES = 128
_MAP_ALIGNMENT = 64
_MAP_HINT = (
    "Pass hpclab.TensorMap(tensor, box) for a `const __grid_constant__ hpclab::TensorMap` "
    "parameter, and hand it on by reference."
)


class Box:
    """The box that one thread names with a map and coordinates.

    Attributes:
        size: Its bytes, with those outside the tensor.
        region: The buffer that has the tensor.
    """

    def __init__(self, thread: Lanes, map_address: int, corner: Sequence[int], site: Site) -> None:
        first = self._open(thread, map_address, corner, site, im2col=False)
        tiling = self.tiling

        # The part that lies inside the tensor: as slices of the box, and as a view of the buffer.
        self._inside: tuple[slice, ...] = ()
        self._shape: tuple[int, ...] = ()
        for start, extent, size, stride in zip(
            corner, tiling.box, tiling.sizes, tiling.strides, strict=True
        ):
            skipped, count = max(-start, 0), max(min(start + extent, size) - max(start, 0), 0)
            self._inside = (slice(skipped, skipped + count), *self._inside)
            self._shape = (count, *self._shape)
            first += max(start, 0) * stride
        self._first = first if all(self._shape) else 0

    def _open(
        self, thread: Lanes, map_address: int, corner: Sequence[int], site: Site, im2col: bool
    ) -> int:
        """Read the map, and give the byte at which its tensor starts in `region`."""
        self._thread = thread.ids[0]
        tiling, self.region, first = _open_map(thread, map_address, site)
        self.tiling, self.kind = tiling, TYPES[tiling.type]
        element = self.kind.size
        if im2col != bool(tiling.walk):
            modes = ("im2col", "tiled") if im2col else ("tiled", "im2col")
            problem = "the copy is in {} mode, and its map in {} mode".format(*modes)
            hint = "An im2col copy takes TensorMap.im2col(...), and any other TensorMap(...)."
            raise Fault("out-of-bounds", problem, hint, self._thread)
        if len(corner) != len(tiling.sizes):
            problem = f"the copy has {len(corner)} coordinates, and its map {len(tiling.sizes)}"
            hint = "Give one for each dimension of the tensor, the contiguous one first."
            raise Fault("out-of-bounds", problem, hint, self._thread)
        if corner[0] * element % PIECE_BYTES:
            problem = f"a box starts at element {corner[0]} of a row, off a multiple of 16 bytes"
            hint = f"The first coordinate must be a multiple of {PIECE_BYTES // element}."
            raise Fault("misaligned", problem, hint, self._thread)
        self.size = math.prod(tiling.box) * element
        self._corner = corner
        return first

    @property
    def view(self) -> Array:
        """The part of the tensor that the box covers."""
        strides = self.tiling.strides[::-1]
        return np.ndarray(self._shape, self.kind.dtype, self.region.data, self._first, strides)

    def elements(self) -> Array:
        """The indices of `view`'s elements in the buffer."""
        offsets = np.array(self._first)
        for count, stride in zip(self._shape, self.tiling.strides[::-1], strict=True):
            offsets = offsets[..., None] + np.arange(count) * stride
        return offsets.ravel() // self.kind.size

    def offsets(self, address: int) -> Array:
        """Where each piece lies in shared memory, from the box's `address` there."""
        if address % _BOX_ALIGNMENT:
            problem = f"a box lies {address % _BOX_ALIGNMENT} bytes past a multiple of 128"
            hint = "Declare it `alignas(128)`, or `alignas(1024)` for the 128-byte swizzle."
            raise Fault("misaligned", problem, hint, self._thread)
        row = self.tiling.box[0] * self.kind.size
        return _layout(self.size // row, row, self.tiling.swizzle, address % 1024)

    def load(self) -> Array:
        """Its pieces, with zeros for what lies outside the tensor."""
        box = np.zeros(self.tiling.box[::-1], self.kind.dtype)
        box[self._inside] = self.view
        return box.view(np.uint8).reshape(-1, PIECE_BYTES)

    def clip(self, pieces: Array) -> Array:
        """The values that a store of these pieces gives to `view`."""
        if min(self._corner) < 0:
            problem = f"a box is stored at the coordinates {tuple(self._corner)}"
            hint = "Only loads may start before the tensor. A store may only hang over its end."
            raise Fault("out-of-bounds", problem, hint, self._thread)
        self._check_row_ends(all(self._shape))
        return pieces.view(self.kind.dtype).reshape(self.tiling.box[::-1])[self._inside]

    def _check_row_ends(self, stores_any: bool) -> None:
        length, element = self.tiling.sizes[0], self.kind.size
        spill = -length * element % PIECE_BYTES
        if spill and stores_any and self._corner[0] + self.tiling.box[0] > length:
            problem = (
                f"the store overwrites the {spill} bytes after each row of `{self.region.name}`: "
                f"TMA writes whole pieces of 16 bytes, and a row has {length * element:,}"
            )
            hint = "Include the rows' padding in the map, or let threads store such a tensor."
            raise Fault("out-of-bounds", problem, hint, self._thread)


@lru_cache(maxsize=256)
def _layout(rows: int, row: int, swizzle: int, start: int) -> Array:
    """The swizzle works on addresses: it XORs the number of a line into that of its pieces."""
    firsts = start + np.arange(rows) * max(row, swizzle)
    addresses = (firsts[:, None] + np.arange(0, row, PIECE_BYTES)).ravel()
    if swizzle:
        addresses ^= addresses // _LINE_BYTES * PIECE_BYTES % swizzle
    return addresses - start


def _open_map(thread: Lanes, address: int, site: Site) -> tuple[Tiling, Region, int]:
    """A map's tiling, its tensor's buffer, and the byte at which the tensor starts there."""
    known = thread.batch.launch.tensor_maps
    if address in known:
        return known[address]
    start, tiling = _read_map(thread, address, site)
    element = TYPES[tiling.type].size
    span = sum((n - 1) * stride for n, stride in zip(tiling.sizes, tiling.strides, strict=True))
    ends = np.array([start + span], np.uint64)
    (last,) = find(thread, Access("load", "global", element, 1, 0, site), ends)
    opened = tiling, last.region, last.index.item() * element - span
    if address >> WINDOW_BITS == WINDOWS["param"] >> WINDOW_BITS:  # Nothing can change it there.
        known[address] = opened
    return opened


def _read_map(thread: Lanes, address: int, site: Site) -> tuple[int, Tiling]:
    data = b""
    for offset in range(0, MAP_BYTES, _MAP_ALIGNMENT):
        access = Access("load", None, 1, _MAP_ALIGNMENT, offset, site)
        (place,) = find(thread, access, np.array([address], np.uint64))
        if place.region.owner:
            problem = (
                f"the copy's tensor map is in {place.region.space} memory, where TMA cannot read it"
            )
            raise Fault("out-of-bounds", problem, _MAP_HINT, thread.ids[0])
        data += place.region.items(1, _MAP_ALIGNMENT)[place.index[0]].tobytes()
    if found := tensor_maps.unpack(data):
        return found
    problem = f"the copy takes `{place.region.name}` for a tensor map, and it is none"
    raise Fault("uninitialized", problem, _MAP_HINT, thread.ids[0])
