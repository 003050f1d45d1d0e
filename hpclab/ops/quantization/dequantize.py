"""From codes and their scales back to floats."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.kernels import kernel
from hpclab.ops.quantization import pieces, schemes
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_SOURCE = "06_quantization/kernels/quantize/dequantize.cu"


def _unpacked_shape(values: Tensor) -> tuple[int, ...]:
    if schemes.STORED_AS[values.dtype].per_byte == 1:
        return tuple(values.shape)
    return *values.shape[:-1], 2 * values.shape[-1]


def _allocate(values: Tensor, *others: Any) -> Tensor:
    return values.new_empty(_unpacked_shape(values), dtype=others[-1])


def _run(
    values: Tensor, scale: Tensor, zero_point: Tensor | None, by: int, dtype: torch.dtype
) -> Tensor:
    out = _allocate(values, dtype)
    if out.numel():
        zero_point = None if zero_point is None else zero_point.contiguous()
        _decode((out, values.contiguous(), scale, zero_point), by)
    return out


@replayed
def _decode(tensors: Sequence[Any], by: int) -> None:
    out, values, scale, zero_point = tensors
    format = schemes.STORED_AS[values.dtype]
    (matrix,) = pieces.as_matrices([values], by)
    pack = pieces.widest_pack([matrix], by, out.element_size(), format.per_byte)
    cuts = pieces.cut(len(matrix), matrix.shape[1] * format.per_byte, by, pack, whole=False)
    scales = pieces.scales_struct(scale, zero_point)
    decode = kernel(_SOURCE, "dequantize", format.name, scale.dtype, out.dtype, *cuts.template)
    decode(*cuts.launch, (matrix, cuts.struct(), scales, out))


DEQUANTIZE = Operator(
    "dequantize(Tensor values, Tensor scale, Tensor? zero_point, int by, ScalarType dtype)"
    " -> Tensor",
    _run,
    _allocate,
)


@public
def dequantize(
    values: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    by: str | int | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """`(values - zero_point) * scale` in float32, rounded to `dtype`. It has no gradient.

    Args:
        values: As `quantize` returns them: int8, FP8, or uint8 that holds two int4 values each.
        scale: float32, float16 or bfloat16.
        zero_point: Of `scale`'s shape and `values`' dtype. Without it, 0, or 8 for int4.
        by: As it was for `quantize`. Only groups need it: the shape of `scale` tells a tensor's
            from a row's, but not where a group ends.
        dtype: float32, float16 or bfloat16.
    """
    checks.check_tensor("dequantize", "values", values, tuple(schemes.STORED_AS))
    checks.check_tensor("dequantize", "scale", scale)
    checks.check_dtype("dequantize", "dtype", dtype)
    format = schemes.STORED_AS[values.dtype]
    if format.per_byte == 2 and values.dim() == 0:
        raise ValueError("dequantize: int4 `values` need a dimension to be unpacked along")
    if by is None:
        by = "tensor" if scale.numel() == 1 else "row"
    group = schemes.check_by("dequantize", by, format, values.dim())
    schemes.check_scales("dequantize", _unpacked_shape(values), format, group, scale, zero_point)
    checks.check_same_device("dequantize", values=values, scale=scale, zero_point=zero_point)
    return DEQUANTIZE(values, scale, zero_point, group, dtype)
