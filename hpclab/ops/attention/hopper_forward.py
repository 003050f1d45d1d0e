"""Launch lesson 07's attention forward kernel: TMA and wgmma, on sm_90."""

from dataclasses import astuple, dataclass

import torch

from hpclab.ops.attention.hopper import rows_map
from hpclab.ops.attention.problem import Problem
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div
from hpclab.runtime import target_of

SOURCE = "07_cuda13/kernels/attention/final.cu"
PREPARE = "07_cuda13/kernels/attention/prepare.cu"

_KEYS = 128  # of a tile
_CACHED_BYTES = 16 << 20  # of the keys and values that the blocks stream at one time


@dataclass(frozen=True)
class Tiling:
    """The template arguments of `hopper_forward`."""

    consumers: int
    stages: int

    @property
    def queries(self) -> int:
        return 64 * self.consumers

    def shared_memory(self, size: int) -> int:
        """The queries' stages, the results, and the ring."""
        query_stages = 2 if size == 64 else 1
        return ((query_stages + 1) * self.queries + self.stages * _KEYS) * 2 * size


def choose(problem: Problem) -> Tiling:
    """Heads of 64 have twice the softmax for their products, and a third consumer helps to hide it.

    But its taller tile is wasted on few queries, and on a short causal sequence's diagonal.
    """
    q, (queries, keys) = problem.q, problem.longest
    if q.shape[3] == 128:
        return Tiling(2, 5)
    rows = q.shape[:3].numel()
    few = queries <= 256 or rows <= 128 * target_of(q.device).multiprocessors
    return Tiling(2 if few or (problem.right is not None and keys <= 1024) else 3, 8)


def launch(problem: Problem) -> None:
    """Fill `out` and `lse` of a problem that `hopper.serves`."""
    run(problem, choose(problem))


def run(problem: Problem, tiling: Tiling) -> None:
    q, k, size = problem.q, problem.k, problem.q.shape[3]
    row_bytes = size * q.element_size()
    queries, keys = problem.longest
    heads, group = problem.sequences * q.shape[1], q.shape[1] // k.shape[1]
    jobs = heads * ceil_div(queries, tiling.queries)  # at most, if the sequences are packed
    blocks = min(jobs, target_of(q.device).multiprocessors)
    fields, together, taken = problem.struct(), 1, None
    if problem.packing or (problem.right is not None and jobs > blocks):  # jobs of unlike lengths
        together = min(group * max(_CACHED_BYTES // (2 * keys * row_bytes), 1), heads)
        taken = q.new_empty(1, dtype=torch.int32)
        kernel(PREPARE, "attention::prepare_jobs")(1, 256, (fields, taken))
    maps = rows_map(q, tiling.queries), rows_map(k, _KEYS), rows_map(problem.v, _KEYS)
    kernel(SOURCE, "attention::hopper_forward", q.dtype, size, *astuple(tiling))(
        blocks,
        128 * (tiling.consumers + 1),
        (*maps, rows_map(problem.out, 16), fields, together, taken),
        tiling.shared_memory(size),
        overlap=taken is not None,
    )
