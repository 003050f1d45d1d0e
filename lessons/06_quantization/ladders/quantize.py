"""Quantizing to int8: by tensor, by row, and fused into RMSNorm and into SwiGLU."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import hpclab
from hpclab.course import Ladder, Step, Work, Yardstick, require_round
from hpclab.runtime import Kernel

EPS = 1e-5
LEAST_SCALE = 2.0**-64
WIDTH = 4096
SHAPE, SMALL = (16384, WIDTH), (24, WIDTH)
BLOCK_ELEMENTS = 8192  # in the steps of the tensor ladder

Quantized = tuple[Tensor, Tensor]


def normal(matrices: int, vectors: int = 0) -> Callable[..., tuple[Tensor, ...]]:
    def inputs(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
        shapes = [shape] * matrices + [shape[1:]] * vectors
        return tuple(torch.randn(each, dtype=torch.bfloat16, device=device) for each in shapes)

    return inputs


def torch_quantize(x: Tensor, by: str = "row") -> Quantized:
    """The formula as one writes it in PyTorch."""
    largest = x.abs().amax(-1, keepdim=True) if by == "row" else x.abs().amax()
    scale = (largest.float() / 127).clamp(min=LEAST_SCALE)
    return (x.float() / scale).round().to(torch.int8), scale


def exactly(x: Tensor, by: str = "row") -> Quantized:
    """The right codes. On a GPU torch divides by 127 as a product, which float64 makes harmless."""
    largest = x.abs().amax(-1, keepdim=True) if by == "row" else x.abs().amax()
    scale = (largest.double() / 127).float().clamp(min=LEAST_SCALE)
    return (x.float() / scale).round().to(torch.int8), scale


def rows_of(x: Tensor) -> int:
    """For the steps that hold a row in registers, and so are compiled for one width."""
    if x.shape[1] != WIDTH:
        raise ValueError(
            f"this step takes rows of {WIDTH}, not {x.shape[1]}; the ladder's final step takes any"
        )
    require_round(1, *x.shape)
    return len(x)


# A scale a tensor


def two_kernels(
    measure: Kernel, quantize: Kernel, x: Tensor, values: Tensor, scale: Tensor
) -> None:
    require_round(BLOCK_ELEMENTS, x.numel())
    blocks, largest = x.numel() // BLOCK_ELEMENTS, torch.zeros(1, device=x.device)
    measure(grid=blocks, block=256, args=(x, largest))
    quantize(grid=blocks, block=256, args=(x, largest, values, scale))


def quantize_tensor(x: Tensor) -> tuple[Tensor, ...]:
    return hpclab.quantize(x, by="tensor")


BOTH = ["measure", "quantize"]
BY_TENSOR = Ladder(
    "tensor",
    Work(
        "bfloat16 to int8, a scale a tensor, 8192x4096",
        normal(1),
        (8192, WIDTH),
        SMALL,
        functools.partial(exactly, by="tensor"),
        peer=functools.partial(torch_quantize, by="tensor"),
    ),
    [
        Step("tensor/1_two_kernels.cu", "measure, then round", two_kernels, BOTH),
        Step("tensor/2_backwards.cu", "start with what is cached", two_kernels, BOTH),
        Step("quantize/final.cu", 'hpclab.quantize(by="tensor")', quantize_tensor),
    ],
)


# A scale a row


def a_block_a_row(kernel: Kernel, x: Tensor, values: Tensor, scales: Tensor) -> None:
    require_round(1, *x.shape)
    kernel(grid=len(x), block=128, args=(x, values, scales, x.shape[1]))


def a_block_a_held_row(kernel: Kernel, x: Tensor, values: Tensor, scales: Tensor) -> None:
    kernel(grid=rows_of(x), block=128, args=(x, values, scales, WIDTH))


ROWS = Work(
    "bfloat16 to int8, a scale a row, 16384x4096",
    normal(1),
    SHAPE,
    SMALL,
    exactly,
    peer=torch_quantize,
)
BY_ROW = Ladder(
    "quantize",
    ROWS,
    [
        Step("quantize/1_block_a_row.cu", "one kernel", a_block_a_row, ["quantize"]),
        Step("quantize/2_registers.cu", "one read, in packs", a_block_a_held_row, ["quantize"]),
        Step("quantize/3_reciprocal.cu", "one division a row", a_block_a_held_row, ["quantize"]),
        Step("quantize/final.cu", "hpclab.quantize", hpclab.quantize),
    ],
    [Yardstick("quantize-rows", ROWS, hpclab.quantize, bar=1.00, aim=1.15)],
)


# Fused. A code on the edge of a step turns on the last bit of the float before it. So the right
# codes are those of the floats that the library's unfused operator gives, which lessons 01 and 02
# hold to float64: fusing must change no bit.


def norm_then_quantize(normalize: Kernel, quantize: Kernel, *tensors: Tensor) -> None:
    x, weight, values, scales = tensors
    y = torch.empty_like(x)
    normalize(grid=rows_of(x), block=128, args=(x, weight, y, EPS))
    quantize(grid=rows_of(x), block=128, args=(y, values, scales))


def norm_and_quantize(kernel: Kernel, *tensors: Tensor) -> None:
    kernel(grid=rows_of(tensors[0]), block=128, args=(*tensors, EPS))


def rms_norm_quantize(x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    return hpclab.rms_norm_quantize(x, weight, EPS)


WITH_NORM = Ladder(
    "norm",
    Work(
        "RMS norm of bfloat16, to int8 by row, 16384x4096",
        normal(1, vectors=1),
        SHAPE,
        SMALL,
        lambda x, weight: exactly(
            hpclab.rms_norm(x.bfloat16(), weight.shape, weight.bfloat16(), EPS)
        ),
        peer=lambda x, weight: torch_quantize(F.rms_norm(x, weight.shape, weight, EPS)),
    ),
    [
        Step("norm/1_separate.cu", "two kernels", norm_then_quantize, ["rms_norm", "quantize"]),
        Step("norm/2_fused.cu", "one kernel", norm_and_quantize, ["rms_norm_quantize"]),
        Step("norm/final.cu", "hpclab.rms_norm_quantize", rms_norm_quantize),
    ],
)


def gate_then_quantize(swiglu: Kernel, quantize: Kernel, *tensors: Tensor) -> None:
    gate, up, values, scales = tensors
    y = torch.empty_like(gate)
    swiglu(grid=rows_of(gate), block=128, args=(gate, up, y))
    quantize(grid=rows_of(gate), block=128, args=(y, values, scales))


def gate_and_quantize(kernel: Kernel, *tensors: Tensor) -> None:
    kernel(grid=rows_of(tensors[0]), block=128, args=tensors)


WITH_SWIGLU = Ladder(
    "swiglu",
    Work(
        "SwiGLU of bfloat16, to int8 by row, 16384x4096",
        normal(2),
        SHAPE,
        SMALL,
        lambda gate, up: exactly(hpclab.swiglu(gate.bfloat16(), up.bfloat16())),
        peer=lambda gate, up: torch_quantize(F.silu(gate) * up),
    ),
    [
        Step("swiglu/1_separate.cu", "two kernels", gate_then_quantize, ["swiglu", "quantize"]),
        Step("swiglu/2_fused.cu", "one kernel", gate_and_quantize, ["swiglu_quantize"]),
        Step("swiglu/final.cu", "hpclab.swiglu_quantize", hpclab.swiglu_quantize),
    ],
)
