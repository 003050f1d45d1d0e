"""Attention's forward pass on Hopper: its ladder, its yardsticks, and two studies."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hpclab import TensorMap
from hpclab.course import Ladder, Step, Study, Work, Yardstick, multiprocessors, timing
from hpclab.course.lessons import Lesson, find_lesson
from hpclab.runtime import Kernel

_LESSON_05 = find_lesson("05")
work, lengths = _LESSON_05.load("ladders/work.py"), _LESSON_05.load("ladders/lengths.py")

SHAPE = (4, 16, 4096)  # batch, heads and length
TILE = 128  # queries of a block, and keys of a step
TILE_BYTES = TILE * work.ROW_BYTES


def attention(shape: tuple[int, ...], **options: Any) -> Work:
    """Lesson 05's problem, with cuDNN among its peers."""
    return replace(work.attention(shape, **options), peers=["flash2", "cudnn"], small=(1, 2, 384))


def arguments(q: Tensor, k: Tensor, v: Tensor, out: Tensor) -> tuple[int, int, tuple[Any, ...]]:
    """The heads, the tiles of each, and what every step takes. A box is 64 columns of a tile."""
    heads, length = work.sizes_of(q, k, v, tile=TILE)
    whole = (x.view(1, heads, length, work.D) for x in (q, k, v))
    maps = (TensorMap(x, (1, 1, TILE, 64), swizzle=128) for x in whole)
    return heads, length // TILE, (*maps, out, length, work.SCALE)


def two_warpgroups(kernel: Kernel, *tensors: Tensor) -> None:
    heads, tiles, args = arguments(*tensors)
    kernel(grid=(tiles, heads), block=256, args=args, shared_mem=3 * TILE_BYTES)


def with_a_producer(
    kernel: Kernel, q: Tensor, k: Tensor, v: Tensor, out: Tensor, *more: Tensor
) -> None:
    heads, tiles, args = arguments(q, k, v, out)
    kernel(grid=(tiles, heads), block=384, args=(*args, *more), shared_mem=6 * TILE_BYTES)


def persistent(kernel: Kernel, q: Tensor, *others: Tensor) -> None:
    heads, _, args = arguments(q, *others)
    taken = q.new_zeros(1, dtype=torch.int32)
    blocks = multiprocessors(q.device)
    kernel(grid=blocks, block=384, args=(*args, heads, taken), shared_mem=6 * TILE_BYTES)


def yardstick(case: str, bar: float, aim: float, causal: bool, size: int = 128) -> Yardstick:
    batch, heads, length = SHAPE
    problem = attention((batch, heads * 128 // size, length), causal=causal, size=size)
    return Yardstick(case, problem, work.causal if causal else work.full, bar, aim, target="sm_90")


_ONE = ["attend"]
ATTENTION = Ladder(
    "attention",
    attention(SHAPE, causal=True),
    [
        Step("attention/1_wgmma.cu", "TMA, and weights in registers", two_warpgroups, _ONE),
        Step("attention/2_producer.cu", "a producer and two rings", with_a_producer, _ONE),
        Step("attention/3_overlap.cu", "softmax beside a product", with_a_producer, _ONE),
        Step("attention/4_turns.cu", "the consumers take turns", with_a_producer, _ONE),
        Step("attention/5_persistent.cu", "jobs from a counter, longest first", persistent, _ONE),
        Step("attention/6_guess.cu", "a softmax without a maximum", persistent, _ONE),
        Step(
            "attention/final.cu", "hpclab.scaled_dot_product_attention", work.causal, target="sm_90"
        ),
    ],
    [
        yardstick("attention-128", bar=0.88, aim=1.02, causal=False),
        yardstick("attention-128-causal", bar=0.90, aim=1.05, causal=True),
        yardstick("attention-64-causal", bar=0.88, aim=1.02, causal=True, size=64),
    ],
)


def speeds(lesson: Lesson, device: torch.device) -> dict[str, list[dict[str, Any]]]:
    """As lesson 05's study. The inputs are several times the L2 cache, so one set will do."""

    def at(length: int, causal: bool) -> dict[str, Any]:
        shape = max(lengths.TOKENS // length, 1), lengths.HEADS, length
        problem = attention(shape, causal=causal)
        rivals = lengths.rivals_for(problem, work.causal if causal else work.full, device)
        times = timing.time_on_device({name: [call] for name, call in rivals.items()})
        assert problem.flops
        return {
            "length": length,
            "flops": problem.flops(*problem.meta_inputs()),
            "us": {name: each.us for name, each in times.items()},
        }

    kinds = {"forward": False, "causal": True}
    return {kind: [at(n, causal) for n in lengths.LENGTHS] for kind, causal in kinds.items()}


TIMELINE_FILE = "attention/timeline.cu"
EVENTS = ("scores_started", "scored", "weighed", "sums_started", "summed")


def timeline(
    lesson: Lesson, device: torch.device, shape: tuple[int, ...] = SHAPE
) -> dict[str, Any]:
    """For steps 2 to 4 and each consumer of one block: its events at each tile but the first.

    They are in cycles since the earliest of them.
    """
    q, k, v = work.tensors(shape, device)
    findings = {}
    for step in ATTENTION.steps[1:4]:
        out = torch.empty_like(q)
        readings = q.new_zeros(2, shape[2] // TILE, len(EVENTS), dtype=torch.int32)
        kernel = lesson.kernel(TIMELINE_FILE, f"timeline<{step.number}>")
        for _ in range(2):  # the second run finds the instructions and the maps in their caches
            with_a_producer(kernel, q, k, v, out, readings)
        lengths.check_last_row(*(x[:1] for x in (out, q, k, v)))
        cycles = readings[:, 1:] - readings[0, 1, 0]  # right even if the counter wraps around
        consumers = (cycles - cycles.min()).mT.tolist()
        findings[step.name] = [dict(zip(EVENTS, each, strict=True)) for each in consumers]
    return findings


ATTENTION_TIMELINE = Study("attention_timeline", timeline, [TIMELINE_FILE])
ATTENTION_LENGTHS = Study("attention_lengths", speeds, ["attention/final.cu"])
