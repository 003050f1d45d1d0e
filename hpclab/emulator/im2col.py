"""TMA's im2col mode: a copy takes the same tap from each of a run of windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .boxes import PIECE_BYTES, Box
from .datatypes import Array
from .errors import Fault, Site

if TYPE_CHECKING:
    from .registers import Lanes

_MOST_OFFSET = 255


class Column(Box):
    """A box with a line of channels for each window, from the one at `corner` on.

    The windows follow each other along a row, then down the rows, then through the images. The
    pixel that is copied lies `tap` from its window's corner. A store has no `tap`.
    """

    def __init__(
        self,
        thread: Lanes,
        map_address: int,
        corner: Sequence[int],
        site: Site,
        tap: Sequence[int] | None,
    ) -> None:
        first = self._open(thread, map_address, corner, site, im2col=True)
        (channel, *start, image), sizes, walk = corner, self.tiling.sizes, self.tiling.walk
        assert walk
        places = walk.places(sizes[1:3])
        for name, at, allowed in zip("xy", start, places, strict=True):
            if not allowed.start <= at < allowed.stop:
                problem = (
                    f"the first window has its corner at {name} = {at}, and the map's windows "
                    f"have theirs from {allowed.start} to {allowed.stop - 1}"
                )
                hint = "Name the window's corner, output * stride - padding. The tap is an offset."
                raise Fault("out-of-bounds", problem, hint, self._thread)
        if tap is None and (min(*walk.lower, channel, image) < 0 or max(walk.upper) > 0):
            problem = "an im2col store's windows reach outside the images"
            hint = "Only loads may have padding, or start before the tensor."
            raise Fault("out-of-bounds", problem, hint, self._thread)
        if tap and max(tap) > _MOST_OFFSET:
            problem = f"a tap lies at the offsets {tuple(tap)} in its window"
            hint = f"An offset is from 0 to {_MOST_OFFSET}."
            raise Fault("out-of-bounds", problem, hint, self._thread)

        width, pixels = self.tiling.box
        passed, where = np.arange(pixels), []
        for at, allowed, offset in zip(start, places, tap or (0, 0), strict=True):
            # Only the first lap begins at `at`.
            later = passed - len(range(at, allowed.stop, allowed.step))
            lap, index = np.divmod(later, len(allowed))
            where.append(offset + np.where(later < 0, at + passed * allowed.step, allowed.start))
            where[-1] += np.where(later < 0, 0, index * allowed.step)
            passed = np.where(later < 0, 0, lap + 1)
        where.append(image + passed)
        coordinates = [channel + np.arange(width), *(each[:, None] for each in where)]
        self._exists: Array = np.ones((pixels, width), bool)
        offsets = np.full((pixels, width), first)
        for each, size, stride in zip(coordinates, sizes, self.tiling.strides, strict=True):
            self._exists &= (each >= 0) & (each < size)
            offsets += each * stride
        self._elements = offsets[self._exists] // self.kind.size

    def _buffer(self) -> Array:
        data = self.region.data
        return np.ndarray(data.nbytes // self.kind.size, self.kind.dtype, data)

    def elements(self) -> Array:
        return self._elements

    def load(self) -> Array:
        box = np.zeros(self._exists.shape, self.kind.dtype)
        box[self._exists] = self._buffer()[self._elements]
        return box.view(np.uint8).reshape(-1, PIECE_BYTES)

    def store(self, pieces: Array) -> None:
        self._check_row_ends(bool(self._exists.any()))
        values = pieces.view(self.kind.dtype).reshape(self._exists.shape)
        self._buffer()[self._elements] = values[self._exists]
