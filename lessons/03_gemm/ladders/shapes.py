"""Studies of shape: sizes beside cuBLAS, tile sizes, waves, split-K, and mma.sync's own limit."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

import hpclab
from hpclab.course import Study, Work, ceil_div, multiprocessors, timing
from hpclab.course.checking import Problem
from hpclab.course.lessons import Lesson
from hpclab.course.settings import portable
from hpclab.ops.gemm import mma
from hpclab.ops.gemm.mma import Tiling
from hpclab.ops.gemm.product import Product
from hpclab.runtime import Launch, target_of, watch

from .sgemm import SGEMM_4K
from .tensor import GEMM_4K

Multiply = Callable[[Tensor, Tensor], Tensor]

SIZES = (256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
TILE_SIZES = (512, 1024, 4096)
TILINGS = (
    Tiling(32, 32, 128, 16, 16, stages=3),
    Tiling(64, 64, 128, 32, 32, stages=3),
    Tiling(64, 128, 128, 32, 64, stages=3),
    Tiling(128, 128, 128, 64, 64, stages=3),
    Tiling(128, 256, 128, 64, 64, stages=3),
)
SPLIT_SHAPE = (256, 256, 32768)
SPLITS = (1, 2, 4, 8, 16, 32, 64, 128)


def race(
    work: Work, shape: tuple[int, int, int], device: torch.device, ours: Mapping[str, Multiply]
) -> dict[str, Any]:
    """Check each of ours, and time them beside cuBLAS on inputs that rotate past the cache."""
    problem = Problem(work, shape, device)
    for name, multiply in ours.items():
        problem.judge(f"{name} at {shape}", [multiply(*problem.inputs)])
    del problem
    count = timing.sets_to_rotate(work.bytes(shape), device)
    sets = [work.inputs(shape, device) for _ in range(count)]
    us = timing.race({**ours, "cublas": torch.matmul}, sets)
    m, n, k = shape
    return {"shape": shape, "flops": 2 * m * n * k, "us": us}


def portable_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Hopper would give 16-bit operands to lesson 07's kernels."""
    with portable(a.device) if a.itemsize == 2 else contextlib.nullcontext():
        return hpclab.matmul(a, b)


def with_tiling(tiling: Tiling, splits: int = 1) -> Multiply:
    """The final kernel, with the library's rule overruled."""

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        c = a.new_empty(len(a), b.shape[1])
        mma.run(Product(a[None], b[None], c[None]), tiling, splits)
        return c

    return multiply


def fitting(device: torch.device) -> list[Tiling]:
    return [t for t in TILINGS if t.shared_memory <= target_of(device).shared_memory]


@dataclass(frozen=True)
class Multiprocessor:
    """What the blocks on one SM share."""

    registers: int
    shared_memory: int
    threads: int
    reserved: int  # bytes of shared memory that the driver takes for each block

    @classmethod
    def of(cls, device: torch.device) -> "Multiprocessor":
        gpu: Any = torch.cuda.get_device_properties(device)
        shared, threads = gpu.shared_memory_per_multiprocessor, gpu.max_threads_per_multi_processor
        reserved = shared - gpu.shared_memory_per_block_optin
        return cls(gpu.regs_per_multiprocessor, shared, threads, reserved)

    def blocks(self, threads: int, registers: int, shared_memory: int) -> dict[str, int]:
        """How many blocks each resource has room for. The SM holds the least of these."""
        # Each quarter of an SM has registers of its own, and deals them to warps 256 at a time.
        warps = 4 * (self.registers // 4 // (256 * ceil_div(32 * registers, 256)))
        return {
            "registers": warps // ceil_div(threads, 32),
            "shared memory": self.shared_memory // (shared_memory + self.reserved),
            "threads": self.threads // threads,
        }


def launch_of(tiling: Tiling, device: torch.device) -> Launch:
    with watch() as launches:
        with_tiling(tiling)(*GEMM_4K.inputs(GEMM_4K.small, device))
    return launches[0]


def occupancy(tiling: Tiling, device: torch.device) -> dict[str, Any]:
    registers = launch_of(tiling, device).kernel.resources()["registers"]
    sm = Multiprocessor.of(device)
    limits = sm.blocks(tiling.threads, registers, tiling.shared_memory)
    blocks = min(limits.values())
    return {
        "tile": [tiling.m, tiling.n],
        "warp_tile": [tiling.warp_m, tiling.warp_n],
        "threads": tiling.threads,
        "registers": registers,
        "shared_memory": tiling.shared_memory,
        "blocks_by_limit": limits,
        "blocks": blocks,
        "occupancy_percent": 100 * blocks * tiling.threads / sm.threads,
    }


def sizes(_: Lesson, device: torch.device) -> dict[str, Any]:
    """Square products through the operator."""
    return {
        name: [race(work, (size,) * 3, device, {"hpclab": portable_matmul}) for size in SIZES]
        for name, work in (("float32", SGEMM_4K), ("bfloat16", GEMM_4K))
    }


def tiles(_: Lesson, device: torch.device) -> dict[str, Any]:
    """Each tile size on small and large products, and how many of its blocks an SM holds."""
    tilings = {f"{t.m}x{t.n}": t for t in fitting(device)}
    ours = {name: with_tiling(tiling) for name, tiling in tilings.items()}
    return {
        "multiprocessors": multiprocessors(device),
        "multiprocessor": asdict(Multiprocessor.of(device)),
        "tilings": {name: occupancy(tiling, device) for name, tiling in tilings.items()},
        "races": [race(GEMM_4K, (size,) * 3, device, ours) for size in TILE_SIZES],
    }


def waves(_: Lesson, device: torch.device) -> dict[str, Any]:
    """Add rows of the largest tiles, up to three waves: the time rises in stairs."""
    tiling, columns, k = fitting(device)[-1], 4, 2048
    wave = occupancy(tiling, device)["blocks"] * multiprocessors(device)
    ours = {"one tiling": with_tiling(tiling), "hpclab": portable_matmul}
    full = [count * wave // columns for count in (1, 2, 3)]
    all_rows = {*full, *(rows + 1 for rows in full), *(n * wave // 3 // columns for n in range(10))}
    races = [
        race(GEMM_4K, (rows * tiling.m, columns * tiling.n, k), device, ours)
        | {"tiles": rows * columns}
        for rows in sorted(all_rows - {0})
    ]
    return {"tile": [tiling.m, tiling.n], "tiles_a_wave": wave, "races": races}


def splits(_: Lesson, device: torch.device) -> dict[str, Any]:
    """A small output with a long k, in more and more parts."""
    m, n, _k = SPLIT_SHAPE
    ours = {str(count): with_tiling(mma.MEDIUM, count) for count in SPLITS}
    return race(GEMM_4K, SPLIT_SHAPE, device, ours | {"hpclab": portable_matmul}) | {
        "splits": SPLITS,
        "tiles": mma.MEDIUM.tiles(1, m, n),
        "multiprocessors": multiprocessors(device),
    }


def ceiling(lesson: Lesson, device: torch.device) -> dict[str, Any]:
    """mma.sync with nothing to load, timed in turns with the real product and with cuBLAS."""
    kernel = lesson.kernel("tensor/ceiling.cu", "ceiling")
    blocks, warps, turns = 2 * multiprocessors(device), 4, 1024
    a, b = GEMM_4K.inputs((64, 64, 16), device)
    c = torch.empty(blocks, 64, 64, device=device)
    bare = functools.partial(kernel, blocks, 32 * warps, (a, b, c, turns))
    bare()
    exact = (a.float() @ b.float()).expand_as(c)
    torch.testing.assert_close(c / turns, exact, rtol=1e-3, atol=1e-3)

    x, y = GEMM_4K.inputs(GEMM_4K.shape, device)
    products = {"hpclab": [lambda: portable_matmul(x, y)], "cublas": [lambda: x @ y]}
    flops = dict.fromkeys(products, 2 * len(x) * y.numel())
    flops["mma.sync"] = blocks * warps * turns * 2 * len(a) * b.numel()
    times = timing.time_on_device({"mma.sync": [bare], **products})
    return {name: {"flops": flops[name], "us": time.us} for name, time in times.items()}


SHAPE_STUDIES = [
    Study("ceiling", ceiling, ["tensor/ceiling.cu", "tensor/final.cu"]),
    Study("sizes", sizes, ["sgemm/final.cu", "tensor/final.cu"]),
    Study("tiles", tiles, ["tensor/final.cu"]),
    Study("waves", waves, ["tensor/final.cu"]),
    Study("splits", splits, ["tensor/final.cu", "split_k.cu"]),
]
