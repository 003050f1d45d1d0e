"""Which attention problems take lesson 07's kernels, and how TMA sees their tensors."""

from torch import Tensor

from hpclab.ops.attention.problem import Problem
from hpclab.runtime import TensorMap, target_of

SIZES = (64, 128)
SLAB = 64  # columns of a box: one swizzled line of 128 bytes
_MOST_ROWS = 1 << 34  # of all heads together: kernels count their tiles in `int`


def serves(problem: Problem) -> bool:
    """Whether both passes run on TMA and wgmma."""
    q, k, v = problem.q, problem.k, problem.v
    return (
        target_of(q.device).hopper
        and q.itemsize == 2
        and q.shape[3] == v.shape[3]
        and q.shape[3] in SIZES
        and not problem.has_extras
        and problem.left is None
        and problem.right in (None, 0)
        and min(problem.longest) > 0
        and problem.sequences * q.shape[1] * max(*problem.longest, 128) < _MOST_ROWS
        and all(map(TensorMap.can_describe, (q, k, v, problem.out)))
    )


def rows_map(tensor: Tensor, rows: int) -> TensorMap:
    """Boxes of `rows` rows of one head. A kernel names one by (column, row, head, batch)."""
    return TensorMap(tensor, (1, 1, rows, SLAB), swizzle=128)
