"""`TensorMap`: what Hopper's Tensor Memory Accelerator must know to copy boxes of a tensor."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import register_pytree_node

from hpclab.emulator import ELEMENT_TYPES, Tiling, Walk
from hpclab.runtime import driver
from hpclab.runtime.extras import require
from hpclab.runtime.targets import SHARED_MEMORY

_ALIGNMENT = 16
_MAX_RANK, _MAX_BOX, _MAX_SIZE, _STRIDE_LIMIT = 5, 256, 2**32, 2**40
_SWIZZLES = (0, 32, 64, 128)
_MAX_PIXELS, _MAX_WALK_STRIDE, _CORNERS = 1024, 8, range(-128, 128)
# A copy only needs an element's size. A reduction needs its type.
_TYPES = {
    torch.int32: "s32",
    torch.int64: "s64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


class TensorMap:
    """A tensor and a box, for a kernel's `const __grid_constant__ hpclab::TensorMap` parameter.

    The tensor has one to five dimensions, and the last is contiguous. It starts on a multiple of
    16 bytes, and its other strides are such multiples too. They may be 0, as after `expand`.
    A store writes whole pieces of 16 bytes, so the rows that it goes to must have such a length.

    Args:
        tensor: A CUDA, CPU or meta tensor. The map keeps it alive.
        box: What one copy moves: 1 to 256 elements along each dimension, in torch's order. A
            kernel gives its coordinates in the opposite order, the contiguous dimension first.
        swizzle: 0, or the 32, 64 or 128 bytes within which the 16-byte pieces of a box's row
            change places in shared memory. A row may not be longer than that.

    Raises:
        ValueError: The hardware cannot copy such boxes of this tensor. The message says why.
    """

    __slots__ = ("_tiling", "box", "swizzle", "tensor")

    def __init__(self, tensor: torch.Tensor, box: Sequence[int], swizzle: int = 0) -> None:
        self._describe(tensor, box, swizzle, None)

    @classmethod
    def im2col(
        cls,
        images: torch.Tensor,
        box: Sequence[int],
        swizzle: int = 0,
        *,
        lower: Sequence[int] = (0, 0),
        upper: Sequence[int] = (0, 0),
        stride: Sequence[int] = (1, 1),
    ) -> "TensorMap":
        """A map of a convolution's windows, for the copies of `<hpclab/im2col.cuh>`.

        Each pair is for the rows and then the columns. A corner is from -128 to 127.

        Args:
            images: A tensor [images, rows, columns, channels].
            box: What one copy moves: up to 1024 pixels, and up to 256 channels of each.
            swizzle: As for any map.
            lower: The first window's top left pixel: `-padding`.
            upper: How far beyond the image's last pixel a window's top left may lie:
                `padding - (taps - 1) * dilation`.
            stride: From one window to the next, 1 to 8.
        """
        try:
            pairs = [tuple(map(operator.index, each))[::-1] for each in (lower, upper, stride)]
        except TypeError:
            pairs = [()]
        if any(len(pair) != 2 for pair in pairs):
            raise TypeError(
                "TensorMap.im2col takes two integers each for `lower`, `upper` and `stride`, "
                f"not {lower!r}, {upper!r} and {stride!r}"
            )
        return cls.__new__(cls)._describe(images, box, swizzle, Walk(*pairs))

    def _describe(
        self, tensor: torch.Tensor, box: Sequence[int], swizzle: int, walk: Walk | None
    ) -> "TensorMap":
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"TensorMap takes a tensor, not {type(tensor).__name__}")
        try:
            self.box = tuple(map(operator.index, box))
            self.swizzle = operator.index(swizzle)
        except TypeError:
            raise TypeError(
                f"TensorMap takes a tuple of integers for `box` and an integer for `swizzle`, "
                f"not {box!r} and {swizzle!r}"
            ) from None
        if tensor.layout != torch.strided:
            raise ValueError(f"TensorMap: the tensor must be dense, not {tensor.layout}")
        self.tensor = tensor
        layout = tensor.dtype, tensor.shape, tensor.stride()
        self._tiling = _tiling(*layout, self.box, self.swizzle, walk)
        if excess := _misalignment(tensor):
            raise ValueError(
                f"TensorMap: the tensor starts {excess} bytes past a multiple of {_ALIGNMENT}. "
                "Slice it at such a multiple, or clone it."
            )
        return self

    def _settings(self) -> tuple[Any, ...]:
        """All that makes the map, besides its tensor."""
        return self.box, self.swizzle, self._tiling.walk

    def __repr__(self) -> str:
        tensor = f"{self.tensor.dtype} {tuple(self.tensor.shape)}"
        mode = ".im2col" if self._tiling.walk else ""
        return f"<TensorMap{mode} of {tensor}, box={self.box}, swizzle={self.swizzle}>"

    @staticmethod
    def can_describe(tensor: torch.Tensor) -> bool:
        """Whether the tensor's shape, strides and alignment allow a map."""
        return (
            tensor.layout == torch.strided
            and not _obstacle(tensor.dtype, tensor.shape, tensor.stride())
            and not _misalignment(tensor)
        )

    def _encode(self, address: int) -> bytes:
        """The kernel's argument, if the kernel finds the tensor at `address`."""
        if self.tensor.is_cuda:
            return _encode_for_gpu(self._tiling, address, self.tensor.get_device())
        return self._tiling.pack(address)

    def _encoder(self) -> Callable[[int], bytes]:
        """`_encode` for a GPU, as a function that does not keep the tensor alive."""
        tiling, device = self._tiling, self.tensor.get_device()
        return lambda address: _encode_for_gpu(tiling, address, device)


# So that whatever finds or replaces the tensors among a launch's arguments reaches this one too.
register_pytree_node(
    TensorMap,
    lambda each: ([each.tensor], each._settings()),
    lambda tensors, settings: TensorMap.__new__(TensorMap)._describe(*tensors, *settings),
)


def driver_arguments(
    tiling: Tiling,
) -> tuple[int, Sequence[int], Sequence[int], Sequence[int], int, Walk | None]:
    """What `driver.encode_tensor_map` takes after the address."""
    return ELEMENT_TYPES.index(tiling.type), *tiling[1:]


# An encoding depends on the address and not on what lies there, so none goes stale.
@functools.lru_cache(maxsize=4096)
def _encode_for_gpu(tiling: Tiling, address: int, device: int) -> bytes:
    try:
        return driver.encode_tensor_map(address, *driver_arguments(tiling))
    except driver.DriverError:  # a new thread, such as autograd's, has no context yet
        with torch.cuda.device(device):
            require("cupy", "Running a kernel on a GPU").cuda.runtime.setDevice(device)
            return driver.encode_tensor_map(address, *driver_arguments(tiling))


def _misalignment(tensor: torch.Tensor) -> int:
    # Off the GPU every storage counts as aligned, wherever the host has put it.
    start = tensor.data_ptr() if tensor.is_cuda else tensor.storage_offset() * tensor.itemsize
    return int(start) % _ALIGNMENT


@functools.lru_cache(maxsize=1024)
def _obstacle(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> str | None:
    """Why no map can describe such a tensor. The stride of a dimension of size 1 is never used."""
    if dtype.itemsize > 8:
        return f"an element may have up to 8 bytes, and one of {dtype} has {dtype.itemsize}"
    if not 1 <= len(shape) <= _MAX_RANK:
        return f"the tensor must have 1 to {_MAX_RANK} dimensions, not {len(shape)}"
    if not all(1 <= size <= _MAX_SIZE for size in shape):
        return f"each dimension must have 1 to 2**32 elements, but the shape is {tuple(shape)}"
    if shape[-1] > 1 and strides[-1] != 1:
        return f"the last dimension must be contiguous, but the strides are {strides}"
    for dim, (size, stride) in enumerate(zip(shape[:-1], strides, strict=False)):
        step = stride * dtype.itemsize
        if size > 1 and (step % _ALIGNMENT or step >= _STRIDE_LIMIT):
            return (
                f"the stride of dimension {dim} is {step} bytes, and must be a multiple of "
                f"{_ALIGNMENT} below 2**40. Pad the rows."
            )
    return None


def _box_obstacle(box: tuple[int, ...], rank: int) -> str | None:
    if len(box) != rank:
        return f"the box {box} must have an extent for each of the tensor's {rank} dimensions"
    if not all(1 <= extent <= _MAX_BOX for extent in box):
        return f"each extent of the box must be 1 to {_MAX_BOX}, but it is {box}"
    return None


def _walk_obstacle(box: tuple[int, ...], shape: Sequence[int], walk: Walk) -> str | None:
    if len(shape) != 4:
        return f"im2col takes [images, rows, columns, channels], not the shape {tuple(shape)}"
    if len(box) != 2 or not (1 <= box[0] <= _MAX_PIXELS and 1 <= box[1] <= _MAX_BOX):
        return f"the box must be 1 to {_MAX_PIXELS} pixels by 1 to {_MAX_BOX} channels, not {box}"
    for name, pair in ("lower", walk.lower), ("upper", walk.upper):
        if not all(each in _CORNERS for each in pair):
            return f"`{name}` must be from {_CORNERS[0]} to {_CORNERS[-1]}, not {pair[::-1]}"
    if not all(1 <= each <= _MAX_WALK_STRIDE for each in walk.strides):
        return f"`stride` must be from 1 to {_MAX_WALK_STRIDE}, not {walk.strides[::-1]}"
    if not all(walk.places(shape[2:0:-1])):
        corners = f"{walk.lower[::-1]} and {walk.upper[::-1]}"
        return f"the corners {corners} leave no window in images of {tuple(shape[1:3])}"
    return None


def _layout_obstacle(box: tuple[int, ...], element: int, swizzle: int) -> str | None:
    if swizzle not in _SWIZZLES:
        return f"`swizzle` must be 0, 32, 64 or 128, not {swizzle}"
    row = box[-1] * element
    if row % _ALIGNMENT:
        return f"a row of the box has {row} bytes, and must have a multiple of {_ALIGNMENT}"
    if swizzle and row > swizzle:
        return f"a row of the box has {row} bytes, more than the swizzle's {swizzle}"
    if (total := math.prod(box) * element) > (room := SHARED_MEMORY["sm_90"]):
        return f"the box has {total} bytes, and a block has {room} of shared memory"
    return None


@functools.lru_cache(maxsize=1024)
def _tiling(
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[int],
    box: tuple[int, ...],
    swizzle: int,
    walk: Walk | None,
) -> Tiling:
    element = dtype.itemsize
    misfit = _walk_obstacle(box, shape, walk) if walk else _box_obstacle(box, len(shape))
    if (
        reason := _obstacle(dtype, shape, strides)
        or misfit
        or _layout_obstacle(box, element, swizzle)
    ):
        raise ValueError(f"TensorMap: {reason}")
    outer = zip(shape[-2::-1], strides[-2::-1], strict=True)
    steps = (element, *(stride * element if size > 1 else _ALIGNMENT for size, stride in outer))
    kind = _TYPES.get(dtype, f"u{8 * element}")
    return Tiling(kind, tuple(shape[::-1]), steps, box[::-1], swizzle, walk)
