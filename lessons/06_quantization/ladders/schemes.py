"""Ways to quantize a linear layer, and the study of how long each takes."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import hpclab
from hpclab.course import Study, timing
from hpclab.course.checking import WrongResultError
from hpclab.course.lessons import Lesson
from hpclab.ops.quantization.schemes import INT4

OUTPUTS, CHANNELS = 14336, 4096  # a layer of a model with 8 billion weights
TOKENS = {"decoding": 16, "prefill": 2048}
_WORST_ERROR = 0.3  # about twice that of int4 by row, on normal weights


@dataclass(frozen=True)
class Scheme:
    """How a layer keeps its weights, and how it multiplies.

    Attributes:
        dtype: The weights' format, or None to leave them in bfloat16.
        by: What shares a scale. A row of weights is an output channel, and one of input a token.
        both: The input is quantized too, in the same way, each time that the layer runs.
    """

    name: str
    dtype: torch.dtype | None = None
    by: str | int = "row"
    symmetric: bool = True
    both: bool = False

    def store(self, weight: Tensor) -> tuple[Tensor, ...]:
        if self.dtype is None:
            return (weight,)
        return hpclab.quantize(weight, self.dtype, by=self.by, symmetric=self.symmetric)

    def run(self, x: Tensor, *stored: Tensor) -> Tensor:
        if self.dtype is None:
            return hpclab.linear(x, *stored)
        if not self.both:
            return hpclab.weight_only_linear(x, *stored, by=self.by)
        weight, weight_scale = stored
        values, scale = hpclab.quantize(x, self.dtype, by=self.by)
        multiply: Any = hpclab.int8_matmul if self.dtype == torch.int8 else hpclab.scaled_mm
        return multiply(values, weight.t(), scale, weight_scale.t(), out_dtype=x.dtype)


SCHEMES = [
    Scheme("bfloat16"),
    Scheme("W8A16 by row", torch.int8),
    Scheme("W8A8 by tensor", torch.int8, "tensor", both=True),
    Scheme("W8A8 by row", torch.int8, both=True),
    Scheme("FP8 by row", torch.float8_e4m3fn, both=True),
    Scheme("W4A16 by row", INT4),
    Scheme("W4A16 by 128", INT4, 128),
    Scheme("W4A16 by 32, zero points", INT4, 32, symmetric=False),
]


def relative_error(actual: Tensor, exact: Tensor) -> float:
    """The length of the difference over that of the right answer."""
    return float((actual.double() - exact.double()).norm() / exact.double().norm())


def times(lesson: Lesson, device: torch.device) -> dict[str, Any]:
    """Each scheme on random weights, with the quantizing of its input counted."""
    weight = torch.randn(OUTPUTS, CHANNELS, dtype=torch.bfloat16, device=device)
    copies = {}
    for scheme in SCHEMES:
        stored = scheme.store(weight)
        count = timing.sets_to_rotate(sum(each.nbytes for each in stored), device)
        copies[scheme] = [[each.clone() for each in stored] for _ in range(count)]

    def at(tokens: int) -> dict[str, Any]:
        x = torch.randn(tokens, CHANNELS, dtype=torch.bfloat16, device=device)
        rivals = {
            scheme.name: [functools.partial(scheme.run, x, *stored) for stored in sets]
            for scheme, sets in copies.items()
        }
        exact = x[-16:].double() @ weight.double().t()
        for name, calls in rivals.items():
            if not (error := relative_error(calls[0]()[-16:], exact)) < _WORST_ERROR:
                raise WrongResultError(f"{name} is wrong: its relative error is {error:.2f}")
        us = {name: each.us for name, each in timing.time_on_device(rivals).items()}
        return {"tokens": tokens, "us": us}

    cases = {kind: at(tokens) for kind, tokens in TOKENS.items()}
    return {"outputs": OUTPUTS, "channels": CHANNELS, "cases": cases}


TIMES = Study("schemes", times, ["quantize/final.cu", "w8a8/final.cu", "w4a16/final.cu"])
