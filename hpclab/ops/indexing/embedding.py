"""Look up rows of a table. The gradient sorts the indices, and so needs no atomics."""

import math
from typing import Any

from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.indexing.groups import sum_groups
from hpclab.ops.indexing.indexed import INDICES, gather_into
from hpclab.ops.registry import Operator, public


def _allocate(weight: Tensor, index: Tensor, padding: int) -> Tensor:
    return weight.new_empty((*index.shape, weight.shape[1]))


def _run(weight: Tensor, index: Tensor, padding: int) -> Tensor:
    out = _allocate(weight, index, padding)
    rows = out.view(index.numel(), weight.shape[1])
    gather_into(rows, weight, 0, index.reshape(-1, 1).expand(rows.shape))
    return out


def _allocate_gradient(grad: Tensor, index: Tensor, size: int, padding: int) -> Tensor:
    return grad.new_empty((size, grad.shape[-1]))


def _run_backward(grad: Tensor, index: Tensor, size: int, padding: int) -> Tensor:
    rows = grad.reshape(math.prod(index.shape), grad.shape[-1])
    return sum_groups(_allocate_gradient(grad, index, size, padding), index, rows, padding)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, int], output: Tensor) -> None:
    weight, index, ctx.padding = inputs
    ctx.size = weight.shape[0]
    ctx.save_for_backward(index)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return EMBEDDING_BACKWARD(grad, *ctx.saved_tensors, ctx.size, ctx.padding), None, None


EMBEDDING = Operator(
    "embedding(Tensor weight, Tensor index, SymInt padding) -> Tensor",
    _run,
    _allocate,
    _backward,
    _save,
)
EMBEDDING_BACKWARD = Operator(
    "embedding_backward(Tensor grad, Tensor index, SymInt size, SymInt padding) -> Tensor",
    _run_backward,
    _allocate_gradient,
)


@public
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names, as `torch.nn.functional.embedding`.

    The gradient is summed in float32 and in a fixed order. It has no second derivative, and
    `max_norm`, `scale_grad_by_freq` and `sparse` are not supported.

    Args:
        input: int64 or int32, of any shape. An index out of range fails an assertion on the device.
        weight: [rows, features].
        padding_idx: A row that gets no gradient.
    """
    checks.check_tensor("embedding", "input", input, INDICES)
    checks.check_tensor("embedding", "weight", weight)
    checks.check_same_device("embedding", input=input, weight=weight)
    if weight.dim() != 2:
        raise ValueError(f"embedding: `weight` must be a matrix, not {tuple(weight.shape)}")
    refused = {"max_norm": max_norm is not None, "scale_grad_by_freq": scale_grad_by_freq}
    for name, is_set in (*refused.items(), ("sparse", sparse)):
        if is_set:
            raise NotImplementedError(f"embedding: `{name}` is not supported")
    size, padding = weight.shape[0], -1
    if size == 0 and input.numel():
        raise IndexError("embedding: `input` has indices, but `weight` has no rows")
    if padding_idx is not None:
        padding = checks.check_integer("embedding", "padding_idx", padding_idx)
        if not -size <= padding < size:
            raise IndexError(f"embedding: `padding_idx` is {padding}, but `weight` has {size} rows")
        padding = padding + size if padding < 0 else padding
    return EMBEDDING(weight, input, padding)
