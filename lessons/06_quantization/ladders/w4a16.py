"""The W4A16 ladder, and a study of what int4 weights gain as the batch grows."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.weak import WeakIdKeyDictionary

import hpclab
from hpclab.course import Ladder, Step, Study, Work, Yardstick, require_round, timing
from hpclab.course.lessons import Lesson
from hpclab.runtime import Kernel

GROUP = 128

# Rounding each weight to bfloat16 moves a result of size 1 by about 2^-10, and rarely by far more.
ROUNDED_WEIGHTS = 2**-6


def offline(prepare: Callable[..., Any]) -> Callable[..., Any]:
    """Do `prepare` once for each tensor of weights, as loading a model would: it is never timed."""
    known = WeakIdKeyDictionary()

    @functools.wraps(prepare)
    def lookup(packed: Tensor, *others: Tensor) -> Any:
        if packed not in known:
            known[packed] = prepare(packed, *others)
        return known[packed]

    return lookup


def nibbles(packed: Tensor) -> Tensor:
    """[n, k], from 0 to 15."""
    return torch.stack([packed & 15, packed >> 4], -1).flatten(1)


def dequantized(packed: Tensor, scales: Tensor) -> Tensor:
    return (nibbles(packed).to(scales.dtype) - 8) * scales.repeat_interleave(GROUP, 1)


def fragment_order(matrix: Tensor) -> Tensor:
    """[n, k] becomes [n / 16, k / 64, lane, word, nibble].

    Register i of an A fragment is nibbles i and i + 4. The even registers hold row `lane / 4`, and
    the odd ones the row 8 below. A lane has 16 neighbours along k, and each word 4 of them.
    """
    n, k = matrix.shape
    #                       0        1  2  3        4  5  6  7
    #                       tile  below row chunk  lane word pair side
    parts = matrix.reshape(n // 16, 2, 8, k // 64, 4, 4, 2, 2)
    return parts.permute(0, 3, 2, 4, 5, 7, 6, 1).reshape(n // 16, k // 64, 32, 4, 8)


@offline
def fragments(packed: Tensor) -> Tensor:
    ordered = fragment_order(nibbles(packed))
    return (ordered[..., 0::2] | ordered[..., 1::2] << 4).view(torch.uint32)


def depth(x: Tensor, packed: Tensor) -> int:
    """k, of a problem that the numbered steps take."""
    if len(x) != 1:
        raise ValueError(
            f"this step takes one row, not {len(x)}; the ladder's final step takes any"
        )
    require_round(16, len(packed), x.shape[1])
    require_round(4 * GROUP, x.shape[1])
    return x.shape[1]


def in_two_kernels(kernel: Kernel, x: Tensor, packed: Tensor, scales: Tensor, y: Tensor) -> None:
    weights = x.new_empty(len(packed), depth(x, packed))
    words = packed.view(torch.uint32)
    kernel(grid=words.numel() // 256, block=256, args=(words, scales, weights))
    hpclab.matmul(x, weights.T, out=y)


def a_warp_a_row(kernel: Kernel, x: Tensor, packed: Tensor, scales: Tensor, y: Tensor) -> None:
    args = x, packed.view(torch.uint32), scales, y, depth(x, packed)
    kernel(grid=len(packed) // 4, block=128, args=args)


def a_warp_a_tile(kernel: Kernel, x: Tensor, packed: Tensor, scales: Tensor, y: Tensor) -> None:
    k = depth(x, packed)
    kernel(grid=len(packed) // 16, block=32, args=(x, fragments(packed), scales, y, k))


def four_warps_a_tile(kernel: Kernel, x: Tensor, packed: Tensor, scales: Tensor, y: Tensor) -> None:
    k = depth(x, packed)
    kernel(grid=len(packed) // 16, block=128, args=(x, fragments(packed), scales, y, k))


def operands(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    """The scales give results of about 1. They fit bfloat16, in which tinygemm keeps its own."""
    m, n, k = shape
    x = torch.randn(m, k, dtype=torch.bfloat16, device=device)
    packed = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
    scales = (0.5 + torch.rand(n, k // GROUP, device=device)) / (5 * k**0.5)
    return x, packed, scales.bfloat16().float()


def in_hpclab(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    return hpclab.weight_only_linear(x, packed, scales, by=GROUP)


@offline
def tinygemm_layout(packed: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """It takes the first weight of a byte from the high nibble, and an offset beside each scale."""
    weights = torch._convert_weight_to_int4pack(packed << 4 | packed >> 4, 8)
    return weights, torch.stack([scales.T, torch.zeros_like(scales.T)], -1).bfloat16().contiguous()


def in_tinygemm(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    if x.is_meta:  # where torch 2.11's own call fails
        return x.new_empty(len(x), len(packed))
    weights, scales_and_offsets = tinygemm_layout(packed, scales)
    return torch._weight_int4pack_mm(x, weights, GROUP, scales_and_offsets)


@offline
def bfloat16_weights(packed: Tensor, scales: Tensor) -> Tensor:
    return dequantized(packed, scales).bfloat16()


def in_bfloat16(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    return functional.linear(x, bfloat16_weights(packed, scales))


ONE_ROW = Work(
    "int4 weights in groups of 128, bfloat16, M 1, N 14336, K 4096",
    operands,
    (1, 14336, 4096),
    (1, 64, 1024),
    lambda x, packed, scales: x @ dequantized(packed, scales).T,
    ["tinygemm"],
    terms=lambda x, packed, scales: x.abs() @ dequantized(packed, scales).abs().T,
    count=lambda x, *_: x.shape[1],
    peer=in_tinygemm,
)
SIXTEEN_ROWS = replace(
    ONE_ROW,
    description="int4 weights against bfloat16 ones, M 16, N 14336, K 4096",
    shape=(16, 14336, 4096),
    small=(16, 64, 1024),
    peers=["cublas"],
    peer=in_bfloat16,
)

W4A16 = Ladder(
    "w4a16",
    ONE_ROW,
    [
        Step(
            "w4a16/1_dequantize.cu",
            "dequantize, and then multiply",
            in_two_kernels,
            ["dequantize"],
            slack=ROUNDED_WEIGHTS,
        ),
        Step("w4a16/2_fused.cu", "dequantize in registers", a_warp_a_row, ["gemv"]),
        Step("w4a16/3_bit_tricks.cu", "no conversions", a_warp_a_row, ["gemv"]),
        Step("w4a16/4_fragments.cu", "weights laid out for mma.sync", a_warp_a_tile, ["gemv"]),
        Step("w4a16/5a_split_k.cu", "warps share k", four_warps_a_tile, ["gemv"]),
        Step("w4a16/5b_pipeline.cu", "more bytes in flight", four_warps_a_tile, ["gemv"]),
        Step("w4a16/final.cu", "hpclab.weight_only_linear", in_hpclab),
    ],
    [
        Yardstick("w4a16-1", ONE_ROW, in_hpclab, bar=1.05, aim=1.50),
        Yardstick("w4a16-16", SIXTEEN_ROWS, in_hpclab, bar=1.90, aim=2.80),
    ],
)


def _race(
    rivals: dict[str, Callable[..., Tensor]], x: Tensor, layers: list[tuple[Tensor, ...]]
) -> dict[str, float]:
    return timing.race(rivals, [(x, *layer) for layer in layers])


def _layers(n: int, k: int, device: torch.device) -> list[tuple[Tensor, ...]]:
    count = timing.sets_to_rotate(n * k // 2, device)
    return [operands((1, n, k), device)[1:] for _ in range(count)]


def batch_sizes(lesson: Lesson, device: torch.device) -> dict[str, Any]:
    """The time of the ladder's layer for each M, with int4 weights and with bfloat16 ones."""
    _, n, k = ONE_ROW.shape
    rows, layers = [1 << power for power in range(12)], _layers(n, k, device)
    rivals = {"int4": in_hpclab, "bfloat16": in_bfloat16}
    times = [
        _race(rivals, torch.randn(m, k, dtype=torch.bfloat16, device=device), layers) for m in rows
    ]
    return {"n": n, "k": k, "m": rows, "us": {name: [t[name] for t in times] for name in rivals}}


def layer_sizes(lesson: Lesson, device: torch.device) -> dict[str, Any]:
    """One row through each shape of layer in Llama-3.2-1B, some of them fused along n."""
    shapes = [(512, 2048), (2048, 2048), (3072, 2048), (2048, 8192), (16384, 2048), (128256, 2048)]

    def in_lesson_03(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
        return hpclab.linear(x, bfloat16_weights(packed, scales))

    rivals = {"int4": in_hpclab, "bfloat16": in_lesson_03}
    times = [
        _race(rivals, torch.randn(1, k, dtype=torch.bfloat16, device=device), _layers(n, k, device))
        for n, k in shapes
    ]
    return {"shapes": shapes, "us": {name: [t[name] for t in times] for name in rivals}}


BATCH_SIZES = Study("batch_sizes", batch_sizes, ["w4a16/final.cu"])
LAYER_SIZES = Study("layer_sizes", layer_sizes, ["w4a16/final.cu"])
