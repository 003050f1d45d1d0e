"""From floats to codes of eight or four bits, with the scales that restore their range."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.quantization import pieces, schemes
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed


@replayed
def _encode(tensors: Sequence[Any], by: int, given: bool) -> None:
    input, values, scale, zero_point = tensors
    pieces.encode(pieces.PLAIN, [input], values, scale, zero_point, by, given)


def _allocate(
    input: Tensor, stored: torch.dtype, by: int, symmetric: bool, scale_dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """An operator cannot return None, so the zero points of symmetric values are empty."""
    values, scale = schemes.allocate(input, stored, by, scale_dtype)
    return values, scale, input.new_empty(0 if symmetric else scale.shape, dtype=stored)


def _run(
    input: Tensor, stored: torch.dtype, by: int, symmetric: bool, scale_dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    values, scale, zero_point = _allocate(input, stored, by, symmetric, scale_dtype)
    _encode((input, values, scale, None if symmetric else zero_point), by, False)
    return values, scale, zero_point


def _run_given(
    input: Tensor, stored: torch.dtype, by: int, scale: Tensor, zero_point: Tensor | None
) -> Tensor:
    values = schemes.allocate_values(input, stored)
    zero_point = None if zero_point is None else zero_point.contiguous()
    _encode((input, values, scale, zero_point), by, True)
    return values


QUANTIZE = Operator(
    "quantize(Tensor input, ScalarType stored, int by, bool symmetric, ScalarType scale_dtype)"
    " -> (Tensor, Tensor, Tensor)",
    _run,
    _allocate,
)
QUANTIZE_WITH_SCALE = Operator(
    "quantize_with_scale(Tensor input, ScalarType stored, int by, Tensor scale,"
    " Tensor? zero_point) -> Tensor",
    _run_given,
    lambda input, stored, *_: schemes.allocate_values(input, stored),
)


@public
def quantize(
    input: Tensor,
    dtype: torch.dtype = torch.int8,
    *,
    by: str | int = "row",
    symmetric: bool = True,
    scale_dtype: torch.dtype = torch.float32,
    scale: Tensor | None = None,
    zero_point: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """`round(input / scale) + zero_point`, saturated, with ties to even. It has no gradient.

    Args:
        input: [..., k], float32, float16 or bfloat16.
        dtype: int8, int4, float8_e4m3fn or float8_e5m2.
        by: What shares a scale: the "tensor", a "row", or a group of so many neighbours in a row.
            A row's last group may be shorter.
        symmetric: If so, the largest magnitude gets the largest code. If not, the codes run from
            the least value to the greatest, zero included. FP8 is always symmetric.
        scale_dtype: The scales are rounded to it before the values are divided by them.
        scale: Scales to use in place of the input's own, such as calibrated ones.
        zero_point: The zero points that go with `scale`, if they are not symmetric.

    Returns:
        The values and the scales, and then the zero points if there are any. int4 values are
        uint8 of shape [..., k / 2], with the even element in the low four bits and 8 for a
        symmetric zero. The scales have shape [], [..., 1] or [..., groups]. The zero points have
        that shape too, and the values' dtype.
    """
    checks.check_tensor("quantize", "input", input)
    format = schemes.check_format("quantize", dtype, "input", input)
    group = schemes.check_by("quantize", by, format, input.dim())
    checks.check_dtype("quantize", "scale_dtype", scale_dtype)
    if not symmetric:
        schemes.check_has_zero_points("quantize", "symmetric=False", format)
    if scale is None:
        if zero_point is not None:
            raise ValueError("quantize: `zero_point` is given without its `scale`")
        results = QUANTIZE(input, format.stored, group, bool(symmetric), scale_dtype)
        return results[:2] if symmetric else results

    if not symmetric and zero_point is None:
        raise ValueError("quantize: a `scale` that is not symmetric needs its `zero_point`")
    schemes.check_scales("quantize", input.shape, format, group, scale, zero_point)
    checks.check_same_device("quantize", input=input, scale=scale, zero_point=zero_point)
    values = QUANTIZE_WITH_SCALE(input, format.stored, group, scale, zero_point)
    return (values, scale) if zero_point is None else (values, scale, zero_point)
