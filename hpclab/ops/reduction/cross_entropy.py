"""Cross entropy of logits and class indices, without a tensor of probabilities."""

import numbers
import struct
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import ceil_div
from hpclab.ops.reduction import lines
from hpclab.ops.reduction.softmax import NORMALISE
from hpclab.ops.registry import Operator, autocast_to_float32, public

SOURCE = "02_reduction/kernels/cross_entropy/final.cu"
THREADS = 256
_REDUCTIONS = ("none", "mean", "sum")
_CLASSES = 1  # their dimension: the operators below always have a batch before it


def labels_struct(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[torch.dtype, tuple[Any, ...]]:
    """The type of the weights, and the fields of the kernels' `Labels`."""
    classes = input.shape[_CLASSES]
    rest = struct.pack("<qqff", classes, ignore_index, 1 - smoothing, smoothing / max(classes, 1))
    if weight is None:
        return torch.float32, (target.contiguous(), bytes(8), rest)
    return weight.dtype, (target.contiguous(), weight.contiguous(), rest)


def summary(
    weights: torch.dtype, labels: tuple[Any, ...], smoothing: float
) -> tuple[str, lines.Op]:
    """The type of a row's state, and the `Op` that finds it."""
    if smoothing:
        return "Smoothed", lines.Op(SOURCE, instance("Smooth", weights), 4, labels)
    return "Normaliser", NORMALISE


def _allocate(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, and for the backward pass each row's normaliser and the batch's totals."""
    return (
        input.new_empty(target.shape if reduction == "none" else (), dtype=dtype),
        input.new_empty((target.numel(), 2), dtype=torch.float32),
        input.new_empty(2, dtype=torch.float32),
    )


def _run(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    loss, kept, totals = _allocate(input, target, weight, ignore_index, smoothing, reduction, dtype)
    weights, labels = labels_struct(input, target, weight, ignore_index, smoothing)
    state, op = summary(weights, labels, smoothing)
    states = lines.summarise(op, [input], _CLASSES)

    rows, blocks = len(states), ceil_div(len(states), THREADS)
    sums = input.new_empty((blocks, 2), dtype=torch.float64)
    each, overall = (loss, None) if reduction == "none" else (None, loss)
    rank, shape, logits = lines.describe(input, _CLASSES)
    losses = kernel(SOURCE, "losses", state, input.dtype, weights, dtype, rank)
    losses(blocks, THREADS, (labels, states, rows, shape, logits, kept, each, sums))
    total = kernel(SOURCE, "total", state, dtype)
    total(1, THREADS, (sums, blocks, states, reduction == "mean", overall, totals))
    return loss, kept, totals


def _run_backward(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    kept: Tensor,
    totals: Tensor,
    ignore_index: int,
    smoothing: float,
) -> Tensor:
    out = torch.empty_like(input)
    weights, labels = labels_struct(input, target, weight, ignore_index, smoothing)
    fast = input.dtype != torch.float32
    name = instance("CrossEntropyGradient", weights, grad.dtype, smoothing > 0, fast)
    fields = *labels, totals, grad.contiguous(), struct.pack("<q", grad.dim() > 0)
    lines.rewrite(lines.Op(SOURCE, name, 2, fields), [input], kept, out, _CLASSES)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.options = inputs[3:5]
    ctx.save_for_backward(*inputs[:3], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad is not None:
        grad = CROSS_ENTROPY_BACKWARD(grad, *ctx.saved_tensors, *ctx.options)
    return grad, *[None] * 6


CROSS_ENTROPY = Operator(
    "cross_entropy(Tensor input, Tensor target, Tensor? weight, int ignore_index, float smoothing,"
    " str reduction, ScalarType dtype) -> (Tensor, Tensor, Tensor)",
    _run,
    _allocate,
    _backward,
    _save,
)
CROSS_ENTROPY_BACKWARD = Operator(
    "cross_entropy_backward(Tensor grad, Tensor input, Tensor target, Tensor? weight, Tensor kept,"
    " Tensor totals, int ignore_index, float smoothing) -> Tensor",
    _run_backward,
    lambda grad, input, *_: torch.empty_like(input),
)


def _check_tensors(input: Tensor, target: Tensor, weight: Tensor | None) -> None:
    name = "cross_entropy"
    checks.check_tensor(name, "input", input)
    checks.check_tensor(name, "target", target, (torch.int64,))
    if weight is not None:
        checks.check_tensor(name, "weight", weight)
    checks.check_same_device(name, input=input, target=target, weight=weight)
    if input.dim() == 0:
        raise ValueError(f"{name}: `input` needs a dimension for the classes, but is 0-d")
    shape = tuple(input.shape)
    classes, rows = (shape[0], ()) if input.dim() == 1 else (shape[1], shape[:1] + shape[2:])
    if tuple(target.shape) != rows and (rows or tuple(target.shape) != (1,)):
        raise ValueError(
            f"{name}: `target` has shape {tuple(target.shape)}, but `input` of {shape} needs {rows}"
        )
    check_class_weights(name, weight, classes)


def check_class_weights(name: str, weight: Tensor | None, classes: int) -> None:
    if weight is not None and tuple(weight.shape) != (classes,):
        raise ValueError(f"{name}: `weight` has shape {tuple(weight.shape)}, not ({classes},)")
    if weight is not None and weight.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(f"{name}: as in torch, `weight` cannot have a gradient; detach it")


def check_options(
    name: str, ignore_index: int, label_smoothing: float, reduction: str
) -> tuple[int, float, str]:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"{name}: `reduction` is {reduction!r}, not one of {_REDUCTIONS}")
    ignore_index = checks.check_integer(name, "ignore_index", ignore_index)
    if not -(2**63) <= ignore_index < 2**63:
        raise TypeError(f"{name}: `ignore_index` must be an int64, not {ignore_index!r}")
    if not isinstance(label_smoothing, numbers.Real) or not 0 <= label_smoothing <= 1:
        raise ValueError(f"{name}: `label_smoothing` is {label_smoothing!r}, not 0 to 1")
    return ignore_index, float(label_smoothing), reduction


@public
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits against class indices, as `torch.nn.functional.cross_entropy`.

    It reads the logits once, and keeps only each row's normaliser for the backward pass.
    It has no second derivative.

    Args:
        input: Logits of shape (C,), (N, C) or (N, C, d1, ...).
        target: int64 labels, shaped as `input` without C. Probabilities are not supported.
            A label outside 0 to C - 1 fails an assertion on the device.
        weight: One for each class.
        ignore_index: A label whose rows have no loss, and do not count in the mean.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of the target, from 0 to 1, that is spread over all classes.
    """
    _check_tensors(input, target, weight)
    dtype = autocast_to_float32(input, on_cpu=True) or input.dtype
    options = *check_options("cross_entropy", ignore_index, label_smoothing, reduction), dtype
    if input.dim() == 1:
        return CROSS_ENTROPY(input.unsqueeze(0), target.view(1), weight, *options)[0].view(())
    return CROSS_ENTROPY(input, target, weight, *options)[0]
