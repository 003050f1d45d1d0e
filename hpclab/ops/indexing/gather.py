"""gather and scatter_add. Each is the other's gradient, so both have every derivative."""

from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.indexing.indexed import INDICES, gather_into, scatter_add_into
from hpclab.ops.registry import Operator, public


def _allocate_gathered(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return input.new_empty(index.shape)


def _run_gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return gather_into(_allocate_gathered(input, dim, index), input, dim, index)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, ctx.dim, index = inputs[:3]
    ctx.shape = input.shape
    ctx.save_for_backward(index)


def _backward_gather(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    zeros = grad.new_zeros(()).expand(ctx.shape)
    return SCATTER_ADD(zeros, ctx.dim, *ctx.saved_tensors, grad), None, None


def _allocate_scattered(input: Tensor, *_: Any) -> Tensor:
    return input.new_empty(input.shape)


def _run_scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_add_into(_allocate_scattered(input), input, dim, index, src)


def _backward_scatter_add(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    to_src = GATHER(grad, ctx.dim, *ctx.saved_tensors) if ctx.needs_input_grad[3] else None
    return grad, None, None, to_src


GATHER = Operator(
    "gather(Tensor input, int dim, Tensor index) -> Tensor",
    _run_gather,
    _allocate_gathered,
    _backward_gather,
    _save,
)
SCATTER_ADD = Operator(
    "scatter_add(Tensor input, int dim, Tensor index, Tensor src) -> Tensor",
    _run_scatter_add,
    _allocate_scattered,
    _backward_scatter_add,
    _save,
)


def _with_a_dimension(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() else tensor.unsqueeze(0)


def _check(operator: str, input: Tensor, dim: int, index: Tensor) -> int:
    checks.check_tensor(operator, "input", input)
    checks.check_tensor(operator, "index", index, INDICES)
    checks.check_same_device(operator, input=input, index=index)
    dim = checks.check_dim(operator, "dim", dim, input.dim())
    _check_within(operator, index, "input", input, dim)
    if index.numel() and input.dim() and input.shape[dim] == 0:
        raise IndexError(f"{operator}: `index` has elements, but `input` has none along `dim`")
    return dim


def _check_within(operator: str, index: Tensor, name: str, tensor: Tensor, but: int | None) -> None:
    """As in torch, an index without elements may have any shape."""
    ours, theirs = tuple(index.shape) or (1,), tuple(tensor.shape) or (1,)
    fits = len(ours) == len(theirs)
    for dim, (size, most) in enumerate(zip(ours, theirs, strict=False)):
        fits = fits and (dim == but or size <= most)
    if not fits and index.numel():
        raise ValueError(
            f"{operator}: `index` of shape {tuple(index.shape)} must have as many dimensions as "
            f"`{name}` of shape {tuple(tensor.shape)}, and be no larger"
            + ("" if but is None else " except along `dim`")
        )


@public
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """The elements that `index` names along `dim`, as `torch.gather`.

    An index outside 0 to `input.shape[dim]` - 1 fails an assertion on the device. The gradient is
    a `scatter_add`, and is never sparse.
    """
    dim = _check("gather", input, dim, index)
    if sparse_grad:
        raise NotImplementedError("gather: `sparse_grad` is not supported")
    result = GATHER(_with_a_dimension(input), dim, _with_a_dimension(index))
    return result if index.dim() else result.squeeze(0)


@public
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input` with each element of `src` added where `index` says, as `torch.scatter_add`.

    The sums are float32, and are rounded once. Atomics add the terms in no fixed order, unless
    `torch.use_deterministic_algorithms` is on. An index out of range fails an assertion on the
    device.
    """
    dim = _check("scatter_add", input, dim, index)
    checks.check_tensor("scatter_add", "src", src)
    checks.check_same_device("scatter_add", input=input, src=src)
    if src.dtype != input.dtype and torch.is_autocast_enabled("cuda" if src.is_cuda else "cpu"):
        wide = torch.float32
        input, src = (x if x.dtype == wide else CAST(x, dtype=wide) for x in (input, src))
    if src.dtype != input.dtype:
        raise TypeError(f"scatter_add: `src` is {src.dtype}, but `input` is {input.dtype}")
    _check_within("scatter_add", index, "src", src, None)
    index, src = _with_a_dimension(index), _with_a_dimension(src)
    if index.numel() == 0:
        src = src[:0].reshape(index.shape)
    elif src.shape != index.shape:
        src = src[tuple(slice(size) for size in index.shape)]
    result = SCATTER_ADD(_with_a_dimension(input), dim, index, src)
    return result if input.dim() else result.squeeze(0)
