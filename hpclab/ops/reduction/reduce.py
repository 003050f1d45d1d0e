"""Choose and launch the kernels that reduce over some dimensions, for any reduction."""

import functools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hpclab.ops import checks, layout
from hpclab.ops.kernels import kernel
from hpclab.runtime import Kernel, target_of

Dims = int | Sequence[int] | None

GRADIENTS = "02_reduction/kernels/sum/gradients.cu"

_SOURCE = "02_reduction/kernels/sum/final.cu"
_THREADS = 256
_LOADS = 4
_WARP = 32
_BLOCKS_PER_MULTIPROCESSOR = 4
_LONGEST_RUN = 128  # loads that a thread combines in turn: rounding errors grow with it
_SHORT_RUN = 16  # where parts are cheap to merge, many short blocks keep the SMs evenly busy
_MOST_PARTS = 65535  # the limit of a grid's second dimension


@dataclass(frozen=True)
class Reduction:
    """A struct of `reductions.cuh`."""

    name: str
    state_bytes: int
    counts_positions: bool = False  # so it must visit the dimensions in their given order


@dataclass(frozen=True)
class _Plan:
    kernel: Kernel
    blocks: int
    parts: int
    arguments: tuple[bytes, bytes, int, int, int]


def check_dims(operator: str, dim: Dims, rank: int) -> list[int]:
    """The dimensions to reduce, in rising order. As in torch, naming none means all."""
    named = dim if isinstance(dim, (tuple, list)) else [] if dim is None else [dim]
    dims = [checks.check_dim(operator, "dim", each, rank) for each in named]  # type: ignore[arg-type]
    # Under torch.compile a dimension may be symbolic, which `in` and `sorted` get wrong.
    distinct = [each for each in range(max(rank, 1)) if any(each == other for other in dims)]
    if len(distinct) < len(dims):
        raise ValueError(f"{operator}: `dim` names a dimension twice: {dim}")
    return distinct if dims and rank else list(range(rank))


def count_of(shape: Sequence[int], dims: Sequence[int]) -> int:
    """How many elements make one result."""
    return math.prod([shape[dim] for dim in dims])


def allocate(input: Tensor, dims: Sequence[int], keepdim: bool, dtype: torch.dtype) -> Tensor:
    sizes = [(1 if dim in dims else size, dim in dims) for dim, size in enumerate(input.shape)]
    shape = [size for size, reduced in sizes if keepdim or not reduced]
    return torch.empty(shape, dtype=dtype, device=input.device)


def restore_dims(result: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    """A view of a result, or of its gradient, that broadcasts with the input."""
    for dim in () if keepdim else dims:
        result = result.unsqueeze(dim)
    return result


def reduce(
    reduction: Reduction,
    input: Tensor,
    dims: Sequence[int],
    keepdim: bool,
    dtype: torch.dtype,
    divisor: float = 1,
) -> Tensor:
    out = allocate(input, dims, keepdim, dtype)
    count = out.numel()
    if count == 0:
        return out
    aligned = input.data_ptr() % layout.PACK_BYTES == 0
    view = input.shape, input.stride(), input.dtype, aligned
    plan = _plan(reduction, *view, tuple(dims), dtype, target_of(input.device).multiprocessors)

    parts = out  # not used unless several blocks share a result
    if plan.parts > 1:
        size = plan.parts * count * reduction.state_bytes
        parts = torch.empty(size, dtype=torch.uint8, device=input.device)
    results = out, parts, struct.pack("<qd", count, divisor)
    plan.kernel((plan.blocks, plan.parts), _THREADS, (input, *plan.arguments, results))
    if plan.parts > 1:
        across = min(
            layout.power_of_two(count), max(_THREADS * _LOADS // layout.power_of_two(plan.parts), 8)
        )
        across = min(across, _THREADS)
        merge = kernel(_SOURCE, "merge_parts", reduction.name, dtype)
        merge(layout.ceil_div(count, across), _THREADS, (plan.parts, _log2(across), results))
    return out


@functools.lru_cache(maxsize=4096)
def _plan(
    reduction: Reduction,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    aligned: bool,
    dims: Sequence[int],
    result_dtype: torch.dtype,
    multiprocessors: int,
) -> _Plan:
    def merged(some: Sequence[int]) -> tuple[list[int], list[int]]:
        sizes, (steps,) = layout.merge_dimensions(
            [shape[dim] for dim in some], [[strides[dim] for dim in some]]
        )
        return sizes, steps

    if not reduction.counts_positions:
        dims = sorted(dims, key=lambda dim: -(strides[dim] or math.inf))
    kept, kept_steps = merged([dim for dim in range(len(shape)) if dim not in dims])
    reduced, reduced_steps = merged(dims)
    results, length = math.prod(kept), math.prod(reduced)
    by_rows = results == 1 or (length > 1 and 0 < reduced_steps[-1] <= (kept_steps[-1] or math.inf))

    # Packs lie along the last of `sizes`. Only a plain row may start and end between packs.
    width = layout.PACK_BYTES // dtype.itemsize
    if reduction.counts_positions:  # with wider packs, it runs out of registers
        width = min(width, 4)
    sizes, steps = (reduced, reduced_steps) if by_rows else (kept, kept_steps)
    others = steps[:-1] + ([] if results == 1 else kept_steps if by_rows else reduced_steps)
    whole = aligned and all(value % width == 0 for value in (sizes[-1], *others))
    plain_row = by_rows and len(reduced) == 1 and length >= 8 * width
    if steps[-1] != 1 or not (whole or plain_row):
        width = 1
    sizes[-1] //= width
    steps[-1] *= width

    enough = _BLOCKS_PER_MULTIPROCESSOR * multiprocessors
    columns, loads = math.prod(kept), math.prod(reduced)
    if by_rows:
        team = _row_team(columns, loads, width, enough * _THREADS)
    else:
        team = _column_team(columns, loads, enough * _THREADS)
    blocks = layout.ceil_div(columns * team, _THREADS)
    parts = min(enough // blocks, loads // (2 * _LOADS * team))
    if loads > _LONGEST_RUN * team:
        parts = max(parts, layout.ceil_div(loads, (_SHORT_RUN if by_rows else _LONGEST_RUN) * team))
    batch = 2 * _LOADS * team
    share = layout.ceil_div(max(loads, 1), min(max(parts, 1), _MOST_PARTS) * batch) * batch

    name = "reduce_rows" if by_rows else "reduce_columns"
    template = reduction.name, dtype, result_dtype, width, len(kept), len(reduced)
    structs = _dimensions_struct(kept, kept_steps), _dimensions_struct(reduced, reduced_steps)
    return _Plan(
        kernel(_SOURCE, name, *template),
        blocks,
        layout.ceil_div(max(loads, 1), share),
        (*structs, length, share, _log2(team if by_rows else _THREADS // team)),
    )


def _row_team(rows: int, loads: int, width: int, enough_threads: int) -> int:
    """How many neighbouring threads share the `loads` loads of a row."""
    team = layout.power_of_two(layout.ceil_div(max(loads, 1), _LOADS + 1))
    if rows * _WARP >= enough_threads and loads <= _SHORT_RUN * _WARP:
        team = min(team, _WARP)  # a warp needs no barrier
    fills_a_sector = 2 if width > 1 and loads > 1 else 1
    return min(max(team, fills_a_sector), _THREADS)


def _column_team(columns: int, loads: int, enough_threads: int) -> int:
    """How many threads share a column. The others lie side by side: a warp of them, if it fits."""
    each = _SHORT_RUN if columns >= enough_threads else _LOADS
    team = min(_power_below(loads // each), _THREADS // _WARP)
    return max(team, _THREADS // layout.power_of_two(columns))


def _dimensions_struct(sizes: Sequence[int], steps: Sequence[int]) -> bytes:
    count = struct.pack("<q", math.prod(sizes))
    return count + layout.shape_struct(sizes) + layout.strides_struct(steps)


def _log2(power: int) -> int:
    return power.bit_length() - 1


def _power_below(value: int) -> int:
    return 1 << _log2(max(value, 1))
