"""Launch lesson 07's attention backward kernels: TMA and wgmma, on sm_90."""

import struct
from typing import Any

import torch

from hpclab.ops.attention import hopper
from hpclab.ops.attention.problem import Gradients, Problem, heads_together
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div
from hpclab.runtime import TensorMap, target_of

SOURCE = "07_cuda13/kernels/attention_backward/final.cu"
AROUND = "07_cuda13/kernels/attention_backward/around.cu"

_KEYS = 128  # of a job
_TILE = 8192  # elements of a tile of queries
_SMALL_BYTES = 256 << 20  # scratch memory that is taken however little of it is used


def serves(problem: Problem, gradients: Gradients, deterministic: bool) -> bool:
    """Its blocks add to the gradient of q in no fixed order, and in whole tiles of scratch memory.

    For very many short sequences, those tiles would be large and nearly empty.
    """
    if deterministic or not hopper.serves(problem) or not TensorMap.can_describe(gradients.out):
        return False
    sums = problem.q.shape[1] * _tiles_a_head(problem) * _TILE
    return 4 * sums <= _SMALL_BYTES or sums <= 4 * problem.q.numel()


def launch(problem: Problem, gradients: Gradients) -> None:
    """Fill the gradients of q, k and v. `problem` has been computed."""
    q, k, size = problem.q, problem.k, problem.q.shape[3]
    target, rows = target_of(q.device), _TILE // size
    queries, keys = problem.longest
    heads, key_heads = problem.sequences * q.shape[1], problem.sequences * k.shape[1]
    args = problem.struct(), gradients.struct(), _workspace(problem, rows)
    tiles = heads * ceil_div(queries, rows)

    streamed = heads // key_heads * queries * size * (2 * q.element_size() + 4)  # q, dout and dq
    together = heads_together(streamed, key_heads)
    boxes = (q, rows), (k, _KEYS), (problem.v, _KEYS), (gradients.out, rows)
    maps = tuple(hopper.rows_map(*each) for each in boxes)

    kernel(AROUND, "attention::backward::prepare", q.dtype, size)(tiles, 256, args)
    kernel(SOURCE, "attention::backward::by_keys", q.dtype, size)(
        min(key_heads * ceil_div(keys, _KEYS), target.multiprocessors),
        384,
        (maps, *args, together),
        target.shared_memory,
    )
    kernel(AROUND, "attention::backward::finish", q.dtype, size)(tiles, 256, args)


def _tiles_a_head(problem: Problem) -> int:
    """Each sequence starts a tile of its own."""
    batch, _, queries, size = problem.q.shape
    rows = _TILE // size
    if problem.packing:
        return queries // rows + problem.sequences
    return batch * ceil_div(queries, rows)


def _workspace(problem: Problem, rows: int) -> tuple[Any, ...]:
    """The struct `Workspace`, for tiles of so many rows."""
    q, tiles = problem.q, _tiles_a_head(problem)

    def floats(width: int) -> torch.Tensor:
        return q.new_empty((q.shape[1], tiles, width), dtype=torch.float32)

    jobs_taken = q.new_empty(1, dtype=torch.int32)
    return floats(2 * rows), floats(_TILE), jobs_taken, struct.pack("<q", tiles)
