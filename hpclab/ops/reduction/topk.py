"""The k largest or smallest elements along a dimension, by radix selection."""

import math
import struct
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks, layout
from hpclab.ops.elementwise.permute import copy_into
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div
from hpclab.ops.registry import Operator, public

_SOURCE = "02_reduction/kernels/topk/final.cu"
_THREADS = 256
_TILES = ((32, 4), (256, 4), (256, 16))  # the threads of a block, and the keys that each holds
_KEY_BYTES = 8
_SEARCH_BYTES = 24 + 4 * 256  # the kernels' struct Search
_MAX_WIDTH = 2**32 - 1  # a key has 32 bits for the index


def _allocate(input: Tensor, k: int, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    shape = [k if each == dim else size for each, size in enumerate(input.shape)]
    return input.new_empty(shape), input.new_empty(shape, dtype=torch.int64)


def as_rows(input: Tensor, dim: int) -> Tensor:
    """A matrix whose rows are dense and run along `dim`. It is a copy only if it must be."""
    moved = input.movedim(dim, -1) if input.dim() else input.view(1)
    sizes, _ = layout.merge_dimensions(moved.shape[:-1], [moved.stride()[:-1]])
    if len(sizes) > 1 or moved.stride(-1) != 1:
        moved = copy_into(moved.new_empty(moved.shape), moved)
    return moved.view(-1, moved.shape[-1])


def _survivors(count: int, group: int, k: int) -> int:
    """How many of `count` keys are left when each `group` of them keeps at most k."""
    return count // group * min(group, k) + min(count % group, k)


def _search_rows(problem: tuple[Any, ...], matrix: Tensor, k: int) -> Tensor:
    """The keys of each row's k winners, in any order, by one radix selection in the whole row."""
    rows, width = matrix.shape
    threads, items = _TILES[-1]
    tiles = ceil_div(width, threads * items)
    count, collect = (
        kernel(_SOURCE, name, matrix.dtype, threads, items) for name in ("count_row", "collect_row")
    )
    searches = matrix.new_zeros((rows, _SEARCH_BYTES), dtype=torch.uint8)
    for digit in range(matrix.element_size() + ceil_div(width.bit_length(), 8)):
        shift = 56 - 8 * digit
        count(rows * tiles, threads, (problem, tiles, searches, shift))
        kernel(_SOURCE, "narrow_row")(rows, 32, (searches, k, shift))
    keys = matrix.new_empty((rows, k), dtype=torch.int64)
    collect(rows * tiles, threads, (problem, tiles, searches, keys))
    return keys


def _run(input: Tensor, k: int, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    values, indices = _allocate(input, k, dim, largest)
    if values.numel() == 0:
        return values, indices
    matrix = as_rows(input, dim)
    rows, count = matrix.shape
    sizes = matrix.stride(0), count, k, math.prod(input.shape[dim + 1 :])
    coding = 32 - count.bit_length(), 0 if largest else 2**32 - 1
    problem = matrix, values, indices, struct.pack("<4qiI", *sizes, *coding)

    def room(left: int, last: bool) -> Tensor | None:
        return None if last else indices.new_empty((rows, left))

    keys, is_sorted = None, False
    if math.prod(_TILES[-1]) < 3 * k < count < 2**31:
        keys, count = _search_rows(problem, matrix, k), k
    args: tuple[Any, ...]
    while not is_sorted:
        threads, items = next((t for t in _TILES if count <= t[0] * t[1]), _TILES[-1])
        run = threads * items
        tiles, left = ceil_div(count, run), _survivors(count, run, k)
        is_sorted = tiles == 1 or 2 * k > run
        winners = room(left, last=tiles == 1)
        select = kernel(_SOURCE, "select_tiles", input.dtype, threads, items, keys is None)
        args = problem, keys, count, tiles, is_sorted, winners, left
        select(rows * tiles, threads, args, shared_mem=min(k, run) * _KEY_BYTES)
        keys, count, run = winners, left, min(k, run)

    while keys is not None:
        left = _survivors(count, 2 * run, k)
        winners = room(left, last=count <= 2 * run)
        args = problem, keys, rows, count, run, winners, left
        kernel(_SOURCE, "merge_runs", input.dtype)(ceil_div(rows * count, _THREADS), _THREADS, args)
        keys, count, run = winners, left, min(k, 2 * run)
    return values, indices


def _gradient_shape(grad: Tensor, dim: int, width: int) -> list[int]:
    return [width if each == dim else size for each, size in enumerate(grad.shape)]


def _run_backward(grad: Tensor, indices: Tensor, dim: int, width: int) -> Tensor:
    out = grad.new_zeros(_gradient_shape(grad, dim, width))
    k, inner = math.prod(grad.shape[dim : dim + 1]), math.prod(grad.shape[dim + 1 :])
    args = grad.contiguous(), indices.contiguous(), out, grad.numel(), width, k, inner
    kernel(_SOURCE, "scatter", grad.dtype)(ceil_div(grad.numel(), _THREADS), _THREADS, args)
    return out


def _save(ctx: Any, inputs: tuple[Tensor, int, int, bool], output: tuple[Tensor, Tensor]) -> None:
    input, _, dim, _ = inputs
    ctx.dim, ctx.width = dim, input.shape[dim] if input.dim() else 1
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return TOPK_BACKWARD(grad, *ctx.saved_tensors, ctx.dim, ctx.width), None, None, None


TOPK = Operator(
    "topk(Tensor input, SymInt k, int dim, bool largest) -> (Tensor, Tensor)",
    _run,
    _allocate,
    _backward,
    _save,
)
TOPK_BACKWARD = Operator(
    "topk_backward(Tensor grad, Tensor indices, int dim, SymInt width) -> Tensor",
    _run_backward,
    lambda grad, indices, dim, width: grad.new_empty(_gradient_shape(grad, dim, width)),
)


@public
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> torch.return_types.topk:
    """The `k` largest or smallest elements along `dim` and their indices, as `torch.topk`.

    NaN counts as the largest value. Of equal values, the one with the lower index comes first.
    `sorted=False` allows any order, and gives the same one. It has no second derivative.
    """
    checks.check_tensor("topk", "input", input)
    dim = checks.check_dim("topk", "dim", dim, input.dim())
    width = input.shape[dim] if input.dim() else 1
    k = checks.check_integer("topk", "k", k)
    if not 0 <= k <= width:
        raise ValueError(f"topk: `k` is {k}, but `input` has {width} elements along `dim`")
    if width > _MAX_WIDTH:
        raise ValueError(f"topk: `input` has {width} elements along `dim`; the most is 2^32 - 1")
    for name, flag in ("largest", largest), ("sorted", sorted):
        if not isinstance(flag, bool):
            raise TypeError(f"topk: `{name}` must be a bool, not {type(flag).__name__}")
    return torch.return_types.topk(TOPK(input, k, dim, largest))
