"""The few calls of the CUDA driver that CuPy lacks. ctypes makes them in a microsecond or two.

This file imports neither torch nor hpclab, so that `bare_launch` can load it too.
"""

import ctypes
import functools
import sys
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_uint, c_uint64, c_void_p

_MAP_BYTES, _MAP_ALIGNMENT = 128, 128
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTE_TO_128_BYTES = 2  # what one miss in L2 fetches
_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class DriverError(RuntimeError):
    """The driver refused a call."""


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _error(call: str, status: int) -> DriverError:
    name = c_char_p()
    _library().cuGetErrorName(status, ctypes.byref(name))
    return DriverError(f"{call} failed: {name.value.decode() if name.value else status}")


def encode_tensor_map(
    address: int,
    element_type: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
    walk: Sequence[Sequence[int]] | None = None,
) -> bytes:
    """A CUtensorMap that fills with zeros. The calling thread needs a context.

    With a `walk`, its two corners and its strides, the map is for im2col mode.
    """
    rank = len(sizes)
    room = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT)
    start = ctypes.addressof(room) + -ctypes.addressof(room) % _MAP_ALIGNMENT
    shape = (c_uint64 * rank)(*sizes), (c_uint64 * rank)(*strides[1:])
    steps: tuple[object, ...]
    if walk:
        call, (lower, upper, walk_strides) = "cuTensorMapEncodeIm2col", walk
        corners = (c_int * len(lower))(*lower), (c_int * len(upper))(*upper)
        steps = *corners, *box, (c_uint * rank)(1, *walk_strides, 1)
    else:
        call = "cuTensorMapEncodeTiled"
        steps = (c_uint * rank)(*box), (c_uint * rank)(*[1] * rank)
    modes = 0, _SWIZZLES[swizzle], _PROMOTE_TO_128_BYTES, 0
    status = getattr(_library(), call)(
        c_void_p(start), element_type, rank, c_void_p(address), *shape, *steps, *modes
    )
    if status:
        raise _error(call, status)
    return ctypes.string_at(start, _MAP_BYTES)


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_int), ("rest", c_int * 15))


class _Config(ctypes.Structure):
    _fields_ = (
        ("shape", c_uint * 7),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class OverlappingLaunch:
    """Launches a kernel so that it may start before the one ahead of it on the stream has ended."""

    def __init__(self, function: int, parameters: int) -> None:
        self._attribute = _Attribute(id=_PROGRAMMATIC_STREAM_SERIALIZATION, value=1)
        self._config = _Config(attributes=ctypes.addressof(self._attribute), attribute_count=1)
        self._arguments = ctypes.byref(self._config), c_void_p(function), c_void_p(parameters), None
        self._launch = _library().cuLaunchKernelEx
        self._shape: tuple[int, ...] = ()

    def __call__(self, shape: tuple[int, ...], stream: int) -> None:
        """`shape` is the grid, the block and the bytes of dynamic shared memory."""
        if shape != self._shape:
            self._config.shape = self._shape = shape
        self._config.stream = stream
        if status := self._launch(*self._arguments):
            raise _error("cuLaunchKernelEx", status)
