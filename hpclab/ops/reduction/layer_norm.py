"""LayerNorm and RMSNorm, and RMSNorm fused with the residual sum before it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.reduction import row_norm
from hpclab.ops.reduction.norm_arguments import (
    check_companions,
    check_number,
    rms_eps,
    sum_dtype,
    wanted_dtype,
)
from hpclab.ops.registry import Operator, autocast_to_float32, public

# Whether autocast widens rms_norm depends on torch's version.
_RMS_WIDENS = torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA")

ROW_NORM_BACKWARD = Operator(
    "row_norm_backward(Tensor grad, Tensor? grad_sum, Tensor input, Tensor? weight, "
    "Tensor statistics, int dims, ScalarType? input_dtype, ScalarType? weight_dtype, "
    "ScalarType? bias_dtype) -> (Tensor, Tensor, Tensor)",
    row_norm.backward,
    row_norm.allocate_gradients,
)


def _keep(ctx: Any, held: Tensor, weight: Tensor | None, statistics: Tensor, dims: int) -> None:
    ctx.save_for_backward(held, weight, statistics)
    ctx.mark_non_differentiable(statistics)
    ctx.set_materialize_grads(False)
    ctx.dims = dims


def _gradients(ctx: Any, grad: Tensor, grad_sum: Tensor | None) -> list[Tensor | None]:
    results = ROW_NORM_BACKWARD(grad, grad_sum, *ctx.saved_tensors, ctx.dims, *ctx.dtypes)
    return [result if dtype else None for result, dtype in zip(results, ctx.dtypes, strict=True)]


def _fake(
    input: Tensor, weight: Any, bias: Any, dims: int, eps: float, center: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return row_norm.allocate(input, dims, center, dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _keep(ctx, inputs[0], inputs[1], output[1], inputs[3])
    ctx.dtypes = [wanted_dtype(ctx, index, inputs[index]) for index in range(3)]


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    return *([None] * 3 if grad is None else _gradients(ctx, grad, None)), None, None, None, None


ROW_NORM = Operator(
    "row_norm(Tensor input, Tensor? weight, Tensor? bias, int dims, float eps, bool center, "
    "ScalarType dtype) -> (Tensor, Tensor)",
    row_norm.forward,
    _fake,
    _backward,
    _save,
)


def _allocate_sum(input: Tensor, residual: Tensor) -> Tensor:
    return input.new_empty(input.shape, dtype=sum_dtype(input, residual))


def _run_fused(
    input: Tensor, residual: Tensor, weight: Any, dims: int, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    total = _allocate_sum(input, residual)
    y, statistics = row_norm.forward(input, weight, None, dims, eps, False, dtype, residual, total)
    return y, total, statistics


def _fake_fused(
    input: Tensor, residual: Tensor, weight: Any, dims: int, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    y, statistics = row_norm.allocate(input, dims, False, dtype)
    return y, _allocate_sum(input, residual), statistics


def _save_fused(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    _, total, statistics = output
    _keep(ctx, total, inputs[2], statistics, inputs[3])
    either = total.dtype if any(ctx.needs_input_grad[:2]) else None
    ctx.dtypes = [either, wanted_dtype(ctx, 2, inputs[2]), None]


def _backward_fused(
    ctx: Any, grad: Tensor | None, grad_sum: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    shared, grad_weight = (grad_sum, None) if grad is None else _gradients(ctx, grad, grad_sum)[:2]
    return shared, shared, grad_weight, None, None, None


ADD_RMS_NORM = Operator(
    "add_rms_norm(Tensor input, Tensor residual, Tensor? weight, int dims, float eps, "
    "ScalarType dtype) -> (Tensor, Tensor, Tensor)",
    _run_fused,
    _fake_fused,
    _backward_fused,
    _save_fused,
)


def _check(operator: str, input: Tensor, shape: Sequence[int], **vectors: Tensor | None) -> int:
    """How many dimensions are normalized."""
    checks.check_tensor(operator, "input", input)
    if not isinstance(shape, (tuple, list)):
        raise TypeError(
            f"{operator}: `normalized_shape` must be a tuple of sizes, not {type(shape).__name__}"
        )
    if not shape or tuple(input.shape[-len(shape) :]) != tuple(shape):
        raise ValueError(
            f"{operator}: `normalized_shape` must be one or more of the last sizes of `input`, "
            f"{tuple(input.shape)}, not {tuple(shape)}"
        )
    check_companions(operator, input, shape, **vectors)
    return len(shape)


def _rms_widened(input: Tensor) -> torch.dtype | None:
    return autocast_to_float32(input) if _RMS_WIDENS else None


@public
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(input - mean) / sqrt(variance + eps) * weight + bias`, as `F.layer_norm`.

    The statistics are those of the last dimensions, whose sizes are `normalized_shape`. `weight`
    and `bias` may have another dtype than `input`.
    """
    dims = _check("layer_norm", input, normalized_shape, weight=weight, bias=bias)
    eps = check_number("layer_norm", "eps", eps)
    dtype = autocast_to_float32(input) or input.dtype
    return ROW_NORM(input, weight, bias, dims, eps, True, dtype)[0]


@public
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`input / sqrt(mean(input ** 2) + eps) * weight`, as `F.rms_norm`.

    The mean is that of the last dimensions, whose sizes are `normalized_shape`. `weight` may have
    another dtype than `input`. By default `eps` is float32's epsilon.
    """
    dims = _check("rms_norm", input, normalized_shape, weight=weight)
    dtype = _rms_widened(input) or input.dtype
    return ROW_NORM(input, weight, None, dims, rms_eps("rms_norm", eps), False, dtype)[0]


@public
def add_rms_norm(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`rms_norm(input + residual, ...)` and `input + residual`, without reading the sum back.

    `residual` has `input`'s shape. The sum is rounded to its dtype before it is normalized, as it
    would be between two operators.
    """
    dims = _check("add_rms_norm", input, normalized_shape, weight=weight)
    checks.check_tensor("add_rms_norm", "residual", residual)
    check_companions("add_rms_norm", input, input.shape, residual=residual)
    dtype = _rms_widened(input) or sum_dtype(input, residual)
    y, total, _ = ADD_RMS_NORM(input, residual, weight, dims, rms_eps("add_rms_norm", eps), dtype)
    return y, total
