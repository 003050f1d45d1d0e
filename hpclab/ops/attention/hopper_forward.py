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

    def shared_memory(self, row_bytes: int) -> int:
        """Queries, the ring, and the results. Three consumers take two stages of queries."""
        return (self.consumers * self.queries + self.stages * _KEYS) * row_bytes


def choose(problem: Problem) -> Tiling:
    return Tiling(2, 4) if problem.q.shape[3] == 128 else Tiling(3, 6)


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
        tiling.shared_memory(row_bytes),
        overlap=taken is not None,
    )
