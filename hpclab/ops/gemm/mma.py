"""Products on the Tensor Cores of any target, with `mma.sync`: float16, bfloat16 and TF32."""

from dataclasses import dataclass

from torch import Tensor

from hpclab.ops.gemm import split_k
from hpclab.ops.gemm.product import Product, is_aligned, matrices
from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import PACK_BYTES, ceil_div
from hpclab.runtime import Target, target_of
from hpclab.runtime.targets import KIB

SOURCE = "03_gemm/kernels/tensor/final.cu"
_SHORTEST_SPLIT = 256  # values of k
_TILE_COST = 128  # a block starts and ends in the time of so many values of k
# These two count in multiplications on one SM. All four are fitted to an H100.
_LATENCY = 9000  # a block waits for memory so long for each value of k, however small its tile
_SECOND_KERNEL = 5e6


@dataclass(frozen=True)
class Tiling:
    """The struct `BlockTiling`, and how fast a busy SM runs it, relative to the largest."""

    m: int
    n: int
    k_bytes: int
    warp_m: int
    warp_n: int
    stages: int
    blocks_per_sm: int = 1
    speed: float = 1.0

    @property
    def threads(self) -> int:
        return self.m // self.warp_m * (self.n // self.warp_n) * 32

    @property
    def shared_memory(self) -> int:
        return self.stages * (self.m + self.n) * self.k_bytes

    @property
    def name(self) -> str:
        sizes = self.m, self.n, self.k_bytes, self.warp_m, self.warp_n, self.stages
        return instance("hpclab::BlockTiling", *sizes, self.blocks_per_sm)

    def tiles(self, batch: int, m: int, n: int) -> int:
        return batch * ceil_div(m, self.m) * ceil_div(n, self.n)


LARGE = Tiling(128, 128, 128, 64, 64, stages=3, blocks_per_sm=2, speed=1.0)
SHALLOW = Tiling(128, 128, 64, 64, 64, stages=3, blocks_per_sm=2, speed=0.95)
MEDIUM = Tiling(64, 64, 128, 32, 32, stages=3, blocks_per_sm=4, speed=0.66)
SMALL = Tiling(32, 64, 128, 16, 32, stages=4, blocks_per_sm=4, speed=0.43)


def choose(
    batch: int, m: int, n: int, k: int, target: Target, packed: bool = True, may_split: bool = True
) -> tuple[Tiling, int]:
    """The tiling, and the parts into which k is split, with which the busiest SM ends first."""

    def busiest(choice: tuple[Tiling, int]) -> float:
        tiling, splits = choice
        turns = ceil_div(splits * tiling.tiles(batch, m, n), target.multiprocessors)
        each_k = max(turns * tiling.m * tiling.n / tiling.speed, _LATENCY)
        return each_k * (k / splits + _TILE_COST) + (splits > 1) * _SECOND_KERNEL

    # An SM with 100 KB or less holds two large blocks only if their stages are shallow.
    largest = LARGE if target.shared_memory > 100 * KIB else SHALLOW
    # Without packs, threads wait for their loads, and only more warps on an SM can hide that.
    tilings = (SMALL, MEDIUM, largest) if packed else (SMALL, MEDIUM)
    choices = [
        (tiling, max(1, min(blocks // tiling.tiles(batch, m, n), k // _SHORTEST_SPLIT)))
        for tiling in tilings
        for blocks in (
            (0, target.multiprocessors, 2 * target.multiprocessors) if may_split else (0,)
        )
    ]
    return min(choices, key=busiest)


def _has_packs(operand: Tensor, dim: int) -> bool:
    return operand.shape[dim] * operand.itemsize % PACK_BYTES == 0 and is_aligned(operand, dim)


def reading(operand: Tensor, line_dim: int, k_dim: int, whole: bool = False) -> str:
    """The struct `Reading`: packs if the operand has them, or else along its smaller stride."""
    for dim, major in (k_dim, "K"), (line_dim, "MN"):
        if _has_packs(operand, dim):
            return instance("tensor::Reading", f"hpclab::Major::{major}", True, whole)
    along_k = operand.shape[line_dim] == 1 or operand.stride(k_dim) <= operand.stride(line_dim)
    return instance("tensor::Reading", f"hpclab::Major::{'K' if along_k else 'MN'}", False)


def launch(product: Product) -> None:
    """Compute any product. float32 operands are rounded to TF32."""
    packed = all(_has_packs(x, 1) or _has_packs(x, 2) for x in (product.a, product.b))
    run(product, *choose(*product.sizes, target_of(product.out.device), packed))


def run(product: Product, tiling: Tiling, splits: int) -> None:
    """Launch with a block for each tile and each of up to `splits` ranges of k."""
    a, b = product.a, product.b
    batch, m, n, k = product.sizes
    step = tiling.k_bytes // a.itemsize
    depth = step * ceil_div(max(k, 1), step * splits)
    splits = ceil_div(max(k, 1), depth)
    partials = split_k.workspace(product, splits) if splits > 1 else None
    first = product if partials is None else Product(a, b, partials.flatten(0, 1))
    whole = m % tiling.m == n % tiling.n == k % step == 0
    operands = a.dtype, tiling.name, reading(a, 1, 2, whole), reading(b, 2, 1, whole)
    multiply = kernel(SOURCE, "tensor::multiply", *operands, first.out.dtype, first.activation_name)
    args = matrices(a), matrices(b), product.shape(), min(depth, k), first.epilogue()
    multiply(splits * tiling.tiles(batch, m, n), tiling.threads, args, tiling.shared_memory)
    if partials is not None:
        split_k.finish(product, partials)
