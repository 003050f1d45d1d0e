"""Choose and launch attention's portable backward kernels."""

import functools
import struct
from dataclasses import astuple, dataclass
from typing import Any

import torch

from hpclab.ops.attention.problem import Gradients, Problem, heads_together, on_tensor_cores
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import NULL, ceil_div
from hpclab.runtime import Target, target_of

BY_KEYS = "05_attention/kernels/backward/final.cu"
BY_QUERIES = "05_attention/kernels/backward/queries.cu"
STRIPS = "05_attention/kernels/backward/strips.cu"

_STRIP = 16  # queries
_STRIPS_A_BLOCK = 4
_STATISTICS_BYTES = 8
_QUERY_SHAPES = (4, 32), (4, 16), (2, 16), (1, 16)  # warps and keys


@dataclass(frozen=True)
class KeyTiling:
    """The template arguments of `by_keys`."""

    warps: int
    keys: int
    queries: int
    stages: int
    cramped: bool = False

    def shared_memory(self, size: int, dtype: torch.dtype, target: Target) -> int:
        streamed = self.stages * self.queries
        weights = 0 if self.cramped else self.keys * self.queries
        statistics = streamed * _STATISTICS_BYTES if on_tensor_cores(dtype, target) else 0
        return 2 * ((self.keys + streamed) * size + weights) * dtype.itemsize + statistics


@dataclass(frozen=True)
class QueryTiling:
    """The template arguments of `by_queries`."""

    warps: int
    keys: int
    stages: int

    def shared_memory(self, row_bytes: int) -> int:
        return 2 * (_STRIP * self.warps + self.stages * self.keys) * row_bytes


def _key_tilings(size: int, extras: bool, tensor_cores: bool) -> list[KeyTiling]:
    """From the fastest down. None has more than 128 sums a thread."""
    if not tensor_cores:
        small = [KeyTiling(4, 32, 16, 1), KeyTiling(2, 16, 16, 1), KeyTiling(2, 16, 16, 1, True)]
        return [KeyTiling(8, 64, 64, 1), KeyTiling(8, 64, 32, 1), KeyTiling(4, 32, 32, 1), *small]
    if size > 128:
        small = [KeyTiling(4, 32, 32, 1), KeyTiling(4, 32, 16, 1)]
        return [KeyTiling(8, 64, 64, 2), KeyTiling(8, 64, 64, 1), *small]
    most = 128 if size == 64 and not extras else 64
    return [KeyTiling(8, 128, most, 2), KeyTiling(4, 64, 32, 2), KeyTiling(4, 64, 32, 1)]


@functools.cache
def choose(
    dtype: torch.dtype, size: int, extras: bool, deterministic: bool, target: Target
) -> tuple[KeyTiling, QueryTiling | None]:
    """The fastest tilings that fit. Without the second, atomics sum the gradient of q."""
    tensor_cores, room = on_tensor_cores(dtype, target), target.shared_memory
    firsts = _key_tilings(size, extras, tensor_cores)
    first = next(each for each in firsts if each.shared_memory(size, dtype, target) <= room)
    if not deterministic:
        return first, None
    seconds = [QueryTiling(*each, stages=2 if tensor_cores else 1) for each in _QUERY_SHAPES]
    return first, next(
        each for each in seconds if each.shared_memory(size * dtype.itemsize) <= room
    )


def launch(problem: Problem, gradients: Gradients, deterministic: bool) -> None:
    """Fill the gradients of q, k and v, and add to the mask's. `problem` has been computed."""
    q = problem.q
    facts = q.dtype, problem.padded_size, problem.has_extras, deterministic, target_of(q.device)
    run(problem, gradients, *choose(*facts))


def run(
    problem: Problem, gradients: Gradients, first: KeyTiling, second: QueryTiling | None
) -> None:
    q, size, extras = problem.q, problem.padded_size, problem.has_extras
    row_bytes = size * q.element_size()
    queries, keys = problem.longest
    heads, key_heads = problem.sequences * q.shape[1], problem.sequences * problem.k.shape[1]
    group, atomic = heads // key_heads, second is None
    args = problem.struct(), gradients.struct(), _workspace(problem, atomic)

    def by_strips(name: str) -> None:
        blocks = heads * ceil_div(queries, _STRIP * _STRIPS_A_BLOCK)
        kernel(STRIPS, name, q.dtype)(blocks, 32 * _STRIPS_A_BLOCK, (*args, size))

    by_strips("attention::prepare")
    streamed = group * queries * (2 * row_bytes + 4 * size * atomic)
    kernel(BY_KEYS, "attention::by_keys", q.dtype, size, *astuple(first), atomic, extras)(
        key_heads * ceil_div(keys, first.keys),
        32 * first.warps,
        (*args, heads_together(streamed, key_heads)),
        first.shared_memory(size, q.dtype, target_of(q.device)),
    )
    if second is None:
        by_strips("attention::finish")
        return
    kernel(BY_QUERIES, "attention::by_queries", q.dtype, size, *astuple(second), extras)(
        heads * ceil_div(queries, _STRIP * second.warps),
        32 * second.warps,
        (*args, heads_together(2 * keys * row_bytes // group, heads)),
        second.shared_memory(row_bytes),
    )


def _workspace(problem: Problem, with_dq: bool) -> tuple[Any, ...]:
    """The struct `Workspace`."""
    batch, heads, rows, _ = problem.q.shape
    packed = problem.packing is not None
    strips = rows // _STRIP + problem.sequences if packed else batch * ceil_div(rows, _STRIP)

    def floats(width: int) -> torch.Tensor:
        return problem.q.new_empty((heads, strips * _STRIP, width), dtype=torch.float32)

    dq = floats(problem.padded_size) if with_dq else NULL
    return floats(2), dq, struct.pack("<q", strips)
