"""The Hopper convolution's ladder and yardsticks, and ResNet-50's layers beside cuDNN."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import hpclab
from hpclab import TensorMap
from hpclab.course import Ladder, Step, Study, Work, Yardstick, ceil_div, multiprocessors
from hpclab.course.lessons import Lesson
from hpclab.ops.convolution.convolve import WEIGHT_GRADIENT
from hpclab.runtime import Kernel, watch

PORTABLE = Lesson(Path(__file__).parents[2] / "04_convolution")
LAYERS = PORTABLE.load("ladders/layers.py")
KIB, LINE = 1024, 128


def nhwc(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1)


def filters_map(x: Tensor, w: Tensor, y: Tensor) -> TensorMap:
    """A box is one tap of all the filters."""
    LAYERS.require_format(True, x, w, y)
    if w.shape != (64, 64, 3, 3) or x.numel() > 2**30:
        raise ValueError(
            f"this step takes 64 filters of 64 x 3 x 3 and at most 2^30 elements, not "
            f"{tuple(w.shape)} and {x.numel():,}; the ladder's final step takes any"
        )
    return TensorMap(nhwc(w).flatten(1), (64, 64), swizzle=128)


def by_windows(kernel: Kernel, x: Tensor, w: Tensor, y: Tensor) -> None:
    filters, (images, _, height, width) = filters_map(x, w, y), x.shape
    windows = TensorMap.im2col(nhwc(x), (192, 64), swizzle=128, lower=(-1, -1), upper=(-1, -1))
    out = TensorMap(nhwc(y).view(1, -1, 64), (1, 16, 64), swizzle=128)
    args = windows, filters, out, images * height * width, height, width
    shared = 6 * 32 * KIB + 12 * 2 * KIB  # the stages, and a parcel for each consumer warp
    kernel(grid=multiprocessors(x.device), block=512, args=args, shared_mem=shared)


def by_patches(rows: int, stages: int, kernel: Kernel, x: Tensor, w: Tensor, y: Tensor) -> None:
    """A tile is `rows` by 8 pixels."""
    filters, (images, _, height, width) = filters_map(x, w, y), x.shape
    patches = TensorMap(nhwc(x), (1, rows + 2, 8 + 2, 64), swizzle=128)
    out = TensorMap(nhwc(y), (1, rows, 8, 64), swizzle=128)
    down, along = ceil_div(height, rows), ceil_div(width, 8)
    args = patches, filters, out, images * down * along, down, along
    shared = stages * KIB * ceil_div((rows + 2) * (8 + 2) * LINE, KIB) + w.nbytes
    kernel(grid=multiprocessors(x.device), block=288, args=args, shared_mem=shared)


def small_tiles(kernel: Kernel, x: Tensor, w: Tensor, y: Tensor) -> None:
    by_patches(8, 8, kernel, x, w, y)


def tall_tiles(kernel: Kernel, x: Tensor, w: Tensor, y: Tensor) -> None:
    by_patches(28, 4, kernel, x, w, y)


def same_size(x: Tensor, w: Tensor) -> Tensor:
    return hpclab.conv2d(x, w, padding=w.shape[2] // 2)


def layer(channels: int, filters: int, side: int, taps: int, small: tuple[int, ...]) -> Work:
    sizes = f"{channels} to {filters}, {side}x{side}, {taps}x{taps}"
    shape = 128, channels, filters, side, side
    return LAYERS.layer(f"conv2d, bfloat16 NHWC, n128, {sizes}", shape, small, taps=taps)


NARROW = layer(64, 64, 56, 3, small=(3, 64, 64, 28, 16))
WIDE = layer(256, 256, 14, 3, small=(2, 128, 64, 5, 7))
POINTWISE = layer(256, 1024, 14, 1, small=(2, 128, 64, 5, 7))

CONVOLUTION = Ladder(
    "convolution",
    NARROW,
    [
        Step("convolution/1_windows.cu", "TMA fetches the windows", by_windows, ["convolve"]),
        Step("convolution/2_patches.cu", "load each byte once", small_tiles, ["convolve"]),
        Step("convolution/3_swapped.cu", "filters as A, pixels as B", tall_tiles, ["convolve"]),
        Step("convolution/final.cu", "hpclab.conv2d", same_size, target="sm_90"),
    ],
    [
        Yardstick("conv-64", NARROW, same_size, bar=0.85, aim=1.10, target="sm_90"),
        Yardstick("conv-256", WIDE, same_size, bar=0.85, aim=1.02, target="sm_90"),
        Yardstick("conv-1x1", POINTWISE, same_size, bar=0.90, aim=1.05, target="sm_90"),
    ],
)


def passes(taps: int, stride: int) -> dict[str, dict[str, Callable[..., Tensor]]]:
    """Each pass by hpclab and by cuDNN, as a function of the input, the weights and a gradient."""
    strides, padding = [stride] * 2, [taps // 2] * 2
    window = *strides, *padding, 1, 1, 1

    def in_torch(which: int, x: Tensor, w: Tensor, dy: Tensor) -> Tensor:
        settings = strides, padding, [1, 1], False, [0, 0], 1, [which == 0, which == 1, False]
        return torch.ops.aten.convolution_backward(dy, x, w, None, *settings)[which]

    def data_gradient(x: Tensor, w: Tensor, dy: Tensor) -> Tensor:
        return hpclab.conv_transpose2d(dy, w, None, strides, padding, output_padding=stride - 1)

    return {
        "forward": {
            "hpclab": lambda x, w, dy: hpclab.conv2d(x, w, None, strides, padding),
            "cudnn": lambda x, w, dy: functional.conv2d(x, w, None, strides, padding),
        },
        "data gradient": {"hpclab": data_gradient, "cudnn": functools.partial(in_torch, 0)},
        "weight gradient": {
            "hpclab": lambda x, w, dy: WEIGHT_GRADIENT(x, dy, window, w.shape[2:], True, None),
            "cudnn": functools.partial(in_torch, 1),
        },
    }


def with_gradient(work: Work, stride: int, device: torch.device) -> tuple[Tensor, ...]:
    images, _, filters, side, _ = work.shape
    x, w = work.inputs(work.shape, device)
    return x, w, LAYERS.random((images, filters, *[side // stride] * 2), device, x.dtype, True)


def resnet50(names: Sequence[str], lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """These passes of every distinct layer beside cuDNN: bfloat16, NHWC, 128 images.

    The stem runs on lesson 04's kernels, and its input needs no gradient.
    """
    studies, rows = PORTABLE.load("studies.py"), []
    for (channels, filters, side, taps, stride), count in studies.resnet50_layers().items():
        shape = 128, channels, filters, side, side
        work = LAYERS.layer("", shape, shape, taps=taps, stride=stride)
        make = functools.partial(with_gradient, work, stride, device)
        inputs = make()
        sizes = {"channels": channels, "filters": filters, "side": side, "taps": taps}
        costs = {"flops": work.flops(*inputs), "bytes": work.bytes()}
        for name in names:
            rivals = passes(taps, stride)[name]
            if channels == 3 and name == "data gradient":
                continue
            with watch() as launches:
                ours, theirs = (rival(*inputs).float() for rival in rivals.values())
            error = float((ours - theirs).norm() / theirs.norm())
            assert error < 2**-6, f"the {name} of {sizes} differs from cuDNN's by {error:.2g}"
            kernels = sorted({launch.kernel.name for launch in launches})
            facts = {**sizes, "stride": stride, "count": count, "pass": name, **costs}
            rows.append(facts | {"kernels": kernels, "us": studies.times(rivals, make)})
    return rows


FILES = [
    f"convolution/{name}.cu" for name in ("final", "windows", "weight_gradient", "patch_gradient")
]
RESNET_LAYERS = Study("resnet_layers", functools.partial(resnet50, ["forward"]), FILES[:2])
RESNET_GRADIENTS = Study(
    "resnet_gradients", functools.partial(resnet50, ["data gradient", "weight gradient"]), FILES
)
