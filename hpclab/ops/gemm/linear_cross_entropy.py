"""A language model's last layer and its loss, without a tensor of all the logits.

A loss that is reduced to one number has gradients that are known, but for one factor, in the
forward pass. So that pass sums them while it has each chunk's logits, and the backward pass only
scales them. That makes three products, as many as the two operators take apart.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.elementwise.pointwise import Pointwise
from hpclab.ops.gemm import arguments
from hpclab.ops.gemm.chunked_loss import ChunkedLoss
from hpclab.ops.reduction.cross_entropy import check_class_weights, check_options
from hpclab.ops.registry import Operator, public

_NAME = "linear_cross_entropy"
_PROBLEM = (
    "Tensor input, Tensor matrix, Tensor? bias, Tensor target, Tensor? weight, int ignore_index,"
    " float smoothing, str reduction"
)
_TENSORS = 5  # of those, which come first
_RESCALE = Pointwise("rescale", "pointwise/rescale.cu", ("sum", "grad", "divisor", "factor"))


def _gradients(likes: Sequence[Any], wanted: Sequence[bool], dtype: torch.dtype) -> list[Tensor]:
    """Room for those of input, matrix and bias. One that is not `wanted` has no elements."""
    pairs = zip(likes, wanted, strict=False)
    return [likes[0].new_empty(like.shape if want else 0, dtype=dtype) for like, want in pairs]


def _allocate(*args: Any) -> tuple[Tensor, ...]:
    """The loss, its divisor, and the three gradients before their factor."""
    input, *_, reduction, wanted = args
    loss = input.new_empty(input.shape[:1] if reduction == "none" else (), dtype=torch.float32)
    return loss, input.new_empty(2, dtype=torch.float32), *_gradients(args, wanted, torch.float32)


def _run(*args: Any, grad: Tensor | None = None) -> tuple[Tensor, ...]:
    *problem, reduction, wanted = args
    loss, totals, *sums = results = _allocate(*args)
    given = [each if want else None for each, want in zip(sums, wanted, strict=True)]
    ChunkedLoss(*problem).run(loss, totals, reduction, given, grad)
    return results


def _run_backward(grad: Tensor, totals: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """`args` are the forward pass's three sums, and then its arguments."""
    sums, (*problem, reduction, wanted, are_summed) = args[:3], args[3:]
    dtype, factors = problem[0].dtype, (grad, totals[0], 1 / ChunkedLoss(*problem).boost)
    if reduction == "none":
        sums = _run(*problem, reduction, wanted, grad=grad.contiguous())[2:]
        return tuple(CAST(each, dtype=dtype) for each in sums)
    if not are_summed:
        sums = _run(*problem, reduction, wanted)[2:]
    pairs = zip(sums, wanted, strict=True)
    return tuple(
        _RESCALE(x, *factors, dtype=dtype) if w else x.new_empty(0, dtype=dtype) for x, w in pairs
    )


def _allocate_backward(grad: Tensor, totals: Tensor, *args: Any) -> tuple[Tensor, ...]:
    return tuple(_gradients(args[3:], args[-2], args[3].dtype))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *ctx.options, ctx.summed = inputs[_TENSORS:]
    ctx.save_for_backward(*output[1:], *inputs[:_TENSORS])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 9
    wanted = [bool(each) for each in ctx.needs_input_grad[:3]]
    # A transform such as vmap hides the need for a gradient from the forward pass.
    are_summed = all(has or not want for has, want in zip(ctx.summed, wanted, strict=True))
    grads = LINEAR_LOSS_BACKWARD(grad, *ctx.saved_tensors, *ctx.options, wanted, are_summed)
    return *(each if want else None for each, want in zip(grads, wanted, strict=True)), *[None] * 6


LINEAR_LOSS = Operator(
    f"{_NAME}({_PROBLEM}, bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _run,
    _allocate,
    _backward,
    _save,
)
LINEAR_LOSS_BACKWARD = Operator(
    f"{_NAME}_backward(Tensor grad, Tensor totals, Tensor to_input, Tensor to_matrix,"
    f" Tensor to_bias, {_PROBLEM}, bool[] wanted, bool are_summed) -> (Tensor, Tensor, Tensor)",
    _run_backward,
    _allocate_backward,
)


def _check_shapes(input: Tensor, matrix: Tensor, bias: Tensor | None, target: Tensor) -> None:
    arguments.check_rank(_NAME, "input", input, 1, None)
    arguments.check_rank(_NAME, "linear_weight", matrix, 2, 2)
    arguments.check_inner(_NAME, ("input", "linear_weight"), input, matrix, -1)
    if bias is not None and tuple(bias.shape) != (matrix.shape[0],):
        raise ValueError(
            f"{_NAME}: `linear_bias` has shape {tuple(bias.shape)}, not ({matrix.shape[0]},)"
        )
    if tuple(target.shape) != tuple(input.shape[:-1]):
        raise ValueError(
            f"{_NAME}: `target` has shape {tuple(target.shape)}, "
            f"but `input` of {tuple(input.shape)} needs {tuple(input.shape[:-1])}"
        )


@public
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias).float(), target, ...)`, by chunks.

    It holds the logits of some rows at a time, and the loss is float32 whatever they are. If a
    gradient is required, the forward pass already sums it, so evaluate under `torch.no_grad()`.
    With `reduction="none"` the backward pass makes the logits again. It has no second derivative.

    Args:
        input: [..., features].
        linear_weight: [classes, features].
        target: int64 labels, shaped as `input` without its features. A label outside 0 to
            classes - 1 fails an assertion on the device.
        linear_bias: [classes].
        weight: One for each class. It and the other options are those of `cross_entropy`.
    """
    layer = {"input": input, "linear_weight": linear_weight}
    if linear_bias is not None:
        layer["linear_bias"] = linear_bias
    input, matrix, bias = [*arguments.operands(_NAME, **layer), None][:3]  # type: ignore[assignment]
    assert matrix is not None
    checks.check_tensor(_NAME, "target", target, (torch.int64,))
    if weight is not None:
        checks.check_tensor(_NAME, "weight", weight)
    checks.check_same_device(_NAME, input=input, target=target, weight=weight)
    _check_shapes(input, matrix, bias, target)
    check_class_weights(_NAME, weight, matrix.shape[0])
    options = check_options(_NAME, ignore_index, label_smoothing, reduction)

    early = torch.is_grad_enabled() and reduction != "none"
    wanted = [early and each is not None and each.requires_grad for each in (input, matrix, bias)]
    rows = math.prod(target.shape)
    tensors = input.reshape(rows, input.shape[-1]), matrix, bias, target.reshape(rows), weight
    loss = LINEAR_LOSS(*tensors, *options, wanted)[0]
    return loss.view(target.shape) if reduction == "none" else loss
