"""RMSNorm, with the residual sum before it and the quantizing after it, in one kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import power_of_two
from hpclab.ops.quantization import pieces, schemes
from hpclab.ops.reduction import clusters, row_norm
from hpclab.ops.reduction.norm_arguments import check_companions, rms_eps, sum_dtype, widest_pack
from hpclab.ops.registry import Operator, public
from hpclab.runtime import target_of
from hpclab.runtime.replay import replayed

_SOURCE = "06_quantization/kernels/norm/final.cu"
_WARP = 32


def _allocate(
    input: Tensor, residual: Tensor | None, weight: Any, eps: float, stored: torch.dtype, by: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Without a residual the sum is empty."""
    values, scale = schemes.allocate(input, stored, by)
    if residual is None:
        return values, scale, input.new_empty(0)
    return values, scale, input.new_empty(input.shape, dtype=sum_dtype(input, residual))


def _run(
    input: Tensor, residual: Tensor | None, weight: Any, eps: float, stored: torch.dtype, by: int
) -> tuple[Tensor, Tensor, Tensor]:
    values, scale, total = _allocate(input, residual, weight, eps, stored, by)
    if input.numel():
        tensors = input, residual, weight, values, scale, None if residual is None else total
        _normalize(tensors, eps, by)
    else:
        pieces.encode(pieces.PLAIN, [input], values, scale, None, by)
    return values, scale, total


def _lanes(by: int, width: int, pack: int, team: int) -> int | None:
    """The lanes that share a scale, 0 for the whole team, or None if no shuffle joins them."""
    if by == schemes.ROW or by >= width:
        return 0
    lanes = by // pack
    return lanes if by == power_of_two(lanes) * pack and lanes <= min(team, _WARP) else None


@replayed
def _normalize(tensors: Sequence[Any], eps: float, by: int) -> None:
    x = pieces.dense(tensors[0])
    residual, weight = (each if each is None else pieces.dense(each) for each in tensors[1:3])
    values, scale, total = tensors[3:]
    format, add = schemes.STORED_AS[values.dtype], residual is not None
    width = x.shape[-1]
    rows, dtype = x.numel() // width, (total if add else x).dtype

    # The row is held as `rms_norm` holds it, so that its squares are added in the same order.
    pack = widest_pack(width, x, residual, total, weight)
    holding = row_norm.forward_holding(width, pack)
    lanes = _lanes(by, width, pack, holding.team) if holding else None
    in_cluster = clusters.to_normalize(target_of(x.device), rows, width // pack, pack, False, add)
    if holding is None or lanes is None or in_cluster or pack < format.per_byte:
        y, _ = row_norm.forward(x, weight, None, 1, eps, False, dtype, residual, total)
        pieces.encode(pieces.PLAIN, [y], values, scale, None, by)
        return

    cuts = pieces.Cuts(rows, width, schemes.ROW, pack, holding)
    other, vector = (x if each is None else each for each in (residual, weight))
    template = x.dtype, other.dtype, dtype, vector.dtype, format.name, add, lanes, *cuts.template
    read = [pieces.rows_struct(each.view(rows, width)) for each in (x, other)]
    args = *read, weight, cuts.struct(), values, scale, total, eps
    kernel(_SOURCE, "rms_norm_quantize", *template)(*cuts.launch, args)


RMS_NORM_QUANTIZE = Operator(
    "rms_norm_quantize(Tensor input, Tensor? residual, Tensor? weight, float eps,"
    " ScalarType stored, int by) -> (Tensor, Tensor, Tensor)",
    _run,
    _allocate,
)


@public
def rms_norm_quantize(
    input: Tensor,
    weight: Tensor | None = None,
    eps: float | None = None,
    dtype: torch.dtype = torch.int8,
    *,
    residual: Tensor | None = None,
    by: str | int = "row",
) -> tuple[Tensor, ...]:
    """`quantize(rms_norm(input, ...), dtype, by=by)` to the bit, without writing the normal rows.

    The last dimension is normalized. It returns the values and the float32 scales. With
    `residual`, it normalizes `input + residual` as `add_rms_norm` does, and returns that sum
    third. It has no gradient.
    """
    name = "rms_norm_quantize"
    checks.check_tensor(name, "input", input)
    if input.dim() == 0:
        raise ValueError(f"{name}: `input` has no dimension to normalize")
    check_companions(name, input, input.shape[-1:], weight=weight)
    check_companions(name, input, input.shape, residual=residual)
    format = schemes.check_format(name, dtype, "input", input)
    group = schemes.check_by(name, by, format, input.dim())
    results = RMS_NORM_QUANTIZE(input, residual, weight, rms_eps(name, eps), format.stored, group)
    return results[:2] if residual is None else results
