"""The tiles of the Hopper GEMMs, and the rule that picks one for a shape."""

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hpclab.ops.kernels import instance
from hpclab.ops.layout import PACK_BYTES, ceil_div
from hpclab.runtime import Kernel, TensorMap, target_of
from hpclab.runtime.targets import SHARED_MEMORY

LINE = 128  # bytes of K in a stage
_PARCEL_BYTES = 2048
_MOST_STAGES = 8
_BARRIER_BYTES = 16  # a stage's two
_PLAN = struct.Struct("<7i")
_BAND_ROWS = 2048
_FEW_ROWS = 1024
_RIM = 64  # rows or columns
_SHORTEST_SPLIT = 4  # stages
_SECOND_KERNEL = 3700  # cycles
_CLUSTER_START = 1600  # cycles
_SUMS_A_CYCLE = 480  # of split-K's workspace, written and read again


@dataclass(frozen=True)
class Tiling:
    """The template `hopper::Tiling` of lessons/07_cuda13/kernels/gemm/block.cuh."""

    rows: int
    columns: int
    cluster_rows: int = 1
    cluster_columns: int = 1
    slots: int = 2  # parcels in each consumer warp's outbox

    @functools.cached_property
    def cluster(self) -> int:
        return self.cluster_rows * self.cluster_columns

    @functools.cached_property
    def threads(self) -> int:
        return 2 * self.rows + 128

    @functools.cached_property
    def stages(self) -> int:
        return min((SHARED_MEMORY["sm_90"] - self._outboxes) // self._stage, _MOST_STAGES)

    @functools.cached_property
    def shared_bytes(self) -> int:
        return self.stages * self._stage + self._outboxes

    @functools.cached_property
    def name(self) -> str:
        sizes = self.rows, self.columns, self.cluster_rows, self.cluster_columns
        return instance("hopper::Tiling", *sizes, self.stages, self.slots)

    @property
    def _stage(self) -> int:
        return (self.rows + 64 * ceil_div(self.columns, 64)) * LINE + _BARRIER_BYTES

    @property
    def _outboxes(self) -> int:
        return self.rows // 16 * self.slots * _PARCEL_BYTES

    def jobs(self, m: int, n: int) -> int:
        """How many tiles of a cluster cover an m x n matrix."""
        height, width = self.rows * self.cluster_rows, self.columns * self.cluster_columns
        return ceil_div(m, height) * ceil_div(n, width)

    def band(self) -> int:
        """The height of a band, in a cluster's tiles, at which a wave is near a square."""
        return max(_BAND_ROWS // (self.rows * self.cluster_rows), 1)

    def a_map(self, a: Tensor, along_k: bool = True) -> tuple[TensorMap, str]:
        """The map of a [batch, m, k], and its `Major`: K if it can be, and `along_k` allows."""
        return _operand_map(a, self.rows, self.cluster_columns, along_k)

    def b_map(self, b: Tensor, along_k: bool = True) -> tuple[TensorMap, str]:
        """The same of b [batch, k, n]."""
        return _operand_map(b.mT, self.columns, self.cluster_rows, along_k)

    def launch(self, kernel: Kernel, jobs: int, args: tuple[Any, ...]) -> None:
        """Start a cluster for each job, or as many as the GPU holds. `args[0]` is A's map."""
        room = max(target_of(args[0].tensor.device).multiprocessors // self.cluster, 1)
        kernel(min(jobs, room) * self.cluster, self.threads, args, self.shared_bytes, overlap=True)


def is_addressable(operand: Tensor) -> bool:
    """Whether TMA can load a [batch, rows, columns], along either of the last two."""
    return TensorMap.can_describe(operand) or TensorMap.can_describe(operand.mT)


def is_storable(out: Tensor) -> bool:
    """Whether TMA can store to it. A store stops at a row's end only on a multiple of 16 bytes."""
    return TensorMap.can_describe(out) and out.shape[-1] * out.itemsize % PACK_BYTES == 0


def out_map(out: Tensor) -> TensorMap:
    """The map through which a parcel leaves."""
    return TensorMap(out, (1, 16, LINE // out.itemsize), LINE)


def plan_struct(
    tiling: Tiling,
    a: Tensor,
    b: Tensor,
    by_tma: bool,
    splits: int,
    k_a_split: int,
    beside: bool = False,
) -> bytes:
    return _PLAN.pack(tiling.band(), splits, k_a_split, len(a) > 1, len(b) > 1, by_tma, beside)


def _operand_map(
    operand: Tensor, extent: int, sharers: int, along_k: bool
) -> tuple[TensorMap, str]:
    """`operand` is [batch, m or n, k]. The boxes are those of `OperandTile::load`."""
    depth = LINE // operand.itemsize
    if along_k and TensorMap.can_describe(operand):
        return TensorMap(operand, (1, extent // sharers, depth), LINE), "hpclab::Major::K"
    return TensorMap(operand.mT, (1, depth // sharers, 64), LINE), "hpclab::Major::MN"


# Smaller first. A width of 192 or 224 often fills the last wave where 256 leaves most of it empty.
TILINGS = (
    Tiling(64, 64),
    Tiling(64, 128),
    *(Tiling(128, columns, pair) for columns in (64, 128, 192, 224, 256) for pair in (1, 2)),
)


@functools.lru_cache(maxsize=4096)
def choose(
    sizes: tuple[int, int, int, int],
    multiprocessors: int,
    tilings: Sequence[Tiling] = TILINGS,
    may_split: bool = True,
) -> tuple[Tiling, int]:
    """The tiling and the number of splits of K that `cycles` puts first.

    `sizes` are batch, m, n, and K in stages. K is split only to give idle SMs a block each.
    """
    batch, m, n, steps = sizes
    choices = []
    for tiling in tilings:
        room = multiprocessors // (batch * tiling.jobs(m, n) * tiling.cluster)
        # In a single wave, a pair repays its start only if few other blocks read its part of B.
        if tiling.cluster == 1 or room == 0 or m <= _FEW_ROWS:
            choices.append((tiling, 1))
        splits = min(room, steps // _SHORTEST_SPLIT)
        if may_split and splits > 1 and tiling.cluster == 1:
            choices.append((tiling, splits))

    def rank(choice: tuple[Tiling, int]) -> tuple[int, bool]:
        """Of two that tie, one whose rows cover m reads each of B's elements only once."""
        tiling, splits = choice
        return cycles(sizes, tiling, splits, multiprocessors), tiling.rows < m

    return min(choices, key=rank)


@dataclass(frozen=True)
class Part:
    """The rows and columns of the result that one launch makes, and how."""

    rows: range
    columns: range
    tiling: Tiling
    splits: int


@functools.lru_cache(maxsize=4096)
def cut(sizes: tuple[int, int, int, int], multiprocessors: int) -> Sequence[Part]:
    """One part, or if that is cheaper a main part and its rims, none of which splits K.

    A few rows or columns past the last whole tiles can cost the large tiles another wave. Such a
    rim gets small tiles, which run on the SMs that the main part's last wave leaves idle.
    """
    batch, m, n, steps = sizes

    def part(rows: range, columns: range, may_split: bool = False) -> Part:
        own = batch, len(rows), len(columns), steps
        return Part(rows, columns, *choose(own, multiprocessors, may_split=may_split))

    def cost(each: Part) -> int:
        own = batch, len(each.rows), len(each.columns), steps
        return _SECOND_KERNEL + cycles(own, each.tiling, each.splits, multiprocessors)

    down, across = (size - size % 256 if size % 256 <= _RIM else size for size in (m, n))
    spans = (
        (range(down), range(across)),
        (range(down), range(across, n)),
        (range(down, m), range(n)),
    )
    whole, with_rims = (
        [part(range(m), range(n), True)],
        [part(*span) for span in spans if all(span)],
    )
    return min(whole, with_rims, key=lambda parts: sum(map(cost, parts)))


def cycles(
    sizes: tuple[int, int, int, int], tiling: Tiling, splits: int, multiprocessors: int
) -> int:
    """A product's cost. It ranks the choices, with constants that were fitted on an H100."""
    batch, m, n, steps = sizes
    steps = ceil_div(steps, splits)
    blocks = splits * batch * tiling.jobs(m, n) * tiling.cluster
    # The Tensor Cores take a stage at 32 sums a cycle. A tile's store costs about three stages.
    multiplying = (
        ceil_div(blocks, multiprocessors) * (steps + 3) * tiling.rows * tiling.columns // 32
    )
    # All SMs share the L2, and a line that is multicast leaves it only once.
    lines = tiling.rows // tiling.cluster_columns + tiling.columns // tiling.cluster_rows
    loading = blocks * steps * lines // multiprocessors
    adding = _SECOND_KERNEL + splits * batch * m * n // _SUMS_A_CYCLE if splits > 1 else 0
    return multiplying + loading + adding + (_CLUSTER_START if tiling.cluster > 1 else 0)
