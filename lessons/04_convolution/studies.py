"""Lesson 04's measurements that are not ladders."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import hpclab
from hpclab.course import Study, timing
from hpclab.course.checking import blank_outputs
from hpclab.course.lessons import Lesson
from hpclab.course.settings import portable

from .ladders.implicit import IMPLICIT, conv3x3
from .ladders.layers import by_definition, layer
from .ladders.winograd import WINOGRAD

# The channels and the side of an image in each of ResNet's four stages, and ResNet-50's blocks.
STAGES = [(64, 56, 3), (128, 28, 4), (256, 14, 6), (512, 7, 3)]

Function = Callable[..., Any]


def times(rivals: Mapping[str, Function], make: Callable[[], Sequence[Tensor]]) -> dict[str, float]:
    """Microseconds for each, on inputs that rotate."""
    first = make()
    count = timing.sets_to_rotate(sum(each.nbytes for each in first), first[0].device)
    return timing.race(rivals, [first, *(make() for _ in range(count - 1))])


@contextlib.contextmanager
def with_tf32() -> Iterator[None]:
    """Within a study, which runs without."""
    torch.backends.cudnn.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = False


def resnet50_layers() -> dict[tuple[int, int, int, int, int], int]:
    """How often each (channels, filters, side of the input, taps, stride) occurs."""
    layers, channels = [(3, 64, 224, 7, 2)], 64
    for stage, (width, side, blocks) in enumerate(STAGES):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            layers += [
                (channels, width, side * stride, 1, 1),
                (width, width, side * stride, 3, stride),
            ]
            layers.append((width, 4 * width, side, 1, 1))
            if not block:  # the shortcut
                layers.append((channels, 4 * width, side * stride, 1, stride))
            channels = 4 * width
    return {each: layers.count(each) for each in layers}


def resnet50(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """Every distinct layer beside cuDNN: bfloat16, NHWC, 128 images."""
    rows = []
    for (channels, filters, side, taps, stride), count in resnet50_layers().items():
        shape = 128, channels, filters, side, side
        work = layer("", shape, shape, taps=taps, stride=stride)
        ours = functools.partial(hpclab.conv2d, stride=stride, padding=taps // 2)
        make = functools.partial(work.inputs, shape, device)
        with portable(device):
            inputs = make()
            torch.testing.assert_close(ours(*inputs), work.in_torch(*inputs), rtol=0.02, atol=0.02)
            us = times({"hpclab": ours, "cudnn": work.in_torch}, make)
        assert work.flops
        sizes = {"channels": channels, "filters": filters, "side": side, "taps": taps}
        costs = {"flops": work.flops(*work.meta_inputs()), "bytes": work.bytes()}
        rows.append({**sizes, "stride": stride, "count": count, **costs, "us": us})
    return rows


def im2col_memory(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """The most that a call allocates besides its result, in ResNet's 3x3 layers."""

    def peak(call: Callable[[], Any]) -> int:
        before = torch.cuda.memory_stats(device)["requested_bytes.all.current"]
        torch.cuda.reset_peak_memory_stats(device)
        call()
        return int(torch.cuda.memory_stats(device)["requested_bytes.all.peak"] - before)

    im2col, rows = lesson.runner(IMPLICIT.step("im2col")), []
    for channels, side, _ in STAGES:
        shape = 128, channels, channels, side, side
        x, w = IMPLICIT.work.inputs(shape, device)
        (y,) = blank_outputs(IMPLICIT.work, shape, device)
        with portable(device):
            implicit = peak(functools.partial(conv3x3, x, w)) - y.nbytes
        extra = {"im2col": peak(functools.partial(im2col, (x, w), (y,))), "implicit": implicit}
        rows.append({"channels": channels, "side": side, "image_bytes": x.nbytes, "bytes": extra})
    return rows


def algorithms(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """The time and the error of each way to do a 3x3 layer of 32 images of 28x28, by its channels.

    An error is the root mean square over the outputs, which are near 1. `multiplications` counts
    those between an input and a weight, for each output and channel.
    """

    def operator(algorithm: str, tf32: bool = False) -> Function:
        def call(x: Tensor, w: Tensor) -> Tensor:
            with with_tf32() if tf32 else contextlib.nullcontext(), portable(device):
                return hpclab.conv2d(x, w, padding=1, algorithm=algorithm)

        return call

    def step(name: str) -> Function:
        run = lesson.runner(WINOGRAD.step(name))
        return lambda x, w: run((x, w), [torch.empty_like(x)])[0]

    def per_output(side: int) -> float:
        return (side + 2) ** 2 / side**2

    # The name, the type, whether it wants NHWC, the call, and its tile of outputs.
    ways = [
        ("implicit GEMM, float32", torch.float32, True, operator("implicit_gemm"), 1),
        ("F(2x2, 3x3), fused", torch.float32, False, operator("winograd"), 2),
        ("F(4x4, 3x3), unfused", torch.float32, False, step("larger_tile"), 4),
        ("implicit GEMM, TF32", torch.float32, True, operator("implicit_gemm", tf32=True), 1),
        ("implicit GEMM, float16", torch.float16, True, operator("implicit_gemm"), 1),
    ]
    rows = []
    for channels in 32, 64, 128, 256:
        shape = 32, channels, channels, 28, 28
        x, w = WINOGRAD.work.inputs(shape, device)
        exact = by_definition(x.double(), w.double())
        for name, dtype, nhwc, call, side in ways:
            format = torch.channels_last if nhwc else torch.contiguous_format

            def make(given: Any = (x, w), how: Any = (dtype, format)) -> list[Tensor]:
                return [each.to(how[0], memory_format=how[1], copy=True) for each in given]

            error = (call(*make()) - exact).square().mean().sqrt().item()
            facts = {"channels": channels, "algorithm": name, "multiplications": per_output(side)}
            rows.append(facts | {"error": float(f"{error:.3g}"), "us": times({"": call}, make)[""]})
    return rows


STUDIES = [
    Study("im2col_memory", im2col_memory, ["implicit/1_im2col.cu", "implicit/2_gather.cu"]),
    Study(
        "algorithms",
        algorithms,
        ["implicit/final.cu", "winograd/2_larger_tile.cu", "winograd/final.cu"],
    ),
    Study("resnet50", resnet50, ["implicit/final.cu", "stem/final.cu"]),
]
