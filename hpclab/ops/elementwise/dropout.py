"""Dropout that keeps a seed for the backward pass, and no mask."""

import numbers
from typing import Any

from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.elementwise.permute import copy_into
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import PACK_BYTES, ceil_div
from hpclab.ops.registry import Operator, public
from hpclab.ops.seeds import draw_seed, keeping

_SOURCE = "05_attention/kernels/dropout/dropout.cu"
_THREADS = 256


def _allocate(input: Tensor, seed: Tensor, p: float) -> Tensor:
    return input.new_empty(input.shape)


def _run(input: Tensor, seed: Tensor, p: float) -> Tensor:
    out, count = _allocate(input, seed, p), input.numel()
    if not input.is_contiguous() or input.data_ptr() % PACK_BYTES:
        input = copy_into(out, input)
    grid = ceil_div(count * input.itemsize, _THREADS * PACK_BYTES)
    drop = kernel(_SOURCE, "dropout", input.dtype, _THREADS)
    drop(grid, _THREADS, (out, input, count, seed, *keeping(p)))
    return out


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, float], output: Tensor) -> None:
    _, seed, ctx.p = inputs
    ctx.save_for_backward(seed)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return DROPOUT(grad, *ctx.saved_tensors, ctx.p), None, None


DROPOUT = Operator(
    "dropout(Tensor input, Tensor seed, float p) -> Tensor", _run, _allocate, _backward, _save
)


def _memory_order(tensor: Tensor) -> list[int]:
    """Its dimensions from the largest stride down, by comparisons that a tracer can follow."""
    order: list[int] = []
    for dim in range(tensor.dim()):
        larger = [other for other in order if tensor.stride(other) >= tensor.stride(dim)]
        order.insert(len(larger), dim)
    return order


@public
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and divide the others by 1 - `p`.

    As `torch.nn.functional.dropout`. The seed comes from torch's generator, so `torch.manual_seed`
    repeats a call and each replay of a CUDA graph draws anew. It drops other elements than torch
    would. `inplace` is not supported.
    """
    checks.check_tensor("dropout", "input", input)
    if not isinstance(p, numbers.Real) or not 0 <= p <= 1:
        raise ValueError(f"dropout: `p` is {p!r}, not 0 to 1")
    if inplace:
        raise NotImplementedError("dropout: `inplace` is not supported")
    if not training or p == 0:
        return input
    if input.is_contiguous():
        return DROPOUT(input, draw_seed(input), float(p))
    order = _memory_order(input)  # so that channels last, for one, is neither copied nor lost
    result = DROPOUT(input.permute(order), draw_seed(input), float(p))
    return result.permute([order.index(dim) for dim in range(input.dim())])
