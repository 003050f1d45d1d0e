"""Attention's backward pass on wgmma. It solves the problem of lesson 05's backward ladder."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

from hpclab.course import Ladder, Step, Yardstick
from hpclab.course.lessons import find_lesson
from hpclab.ops.attention import hopper_backward
from hpclab.ops.attention.hopper import rows_map
from hpclab.ops.attention.problem import Gradients, Problem
from hpclab.runtime import Kernel

work = find_lesson("05").load("ladders/work.py")
portable = find_lesson("05").load("ladders/backward.py")

KEYS, QUERIES, STAGES = 128, 64, 3
AROUND = 256  # threads of a block of `prepare` and `finish`, each with 8 elements
# The tiles, and 2 KiB for the statistics and the barriers.
INPUT_BYTES = 2 * (KEYS + STAGES * QUERIES) * work.ROW_BYTES + 2048
DS_BYTES, DQ_BYTES, BARRIER_BYTES = 2 * KEYS * QUERIES, 4 * QUERIES * work.D, 64


def launcher(threads: int, room: int) -> Callable[..., None]:
    """The launches of a step that has `room` bytes of shared memory beside its inputs."""

    def launch(prepare: Kernel, by_keys: Kernel, finish: Kernel, *tensors: Tensor) -> None:
        q, k, v, out, lse, dout, dq, dk, dv = tensors
        heads, length = work.sizes_of(q, k, v, out, dout, tile=KEYS)
        boxes = (q, QUERIES), (k, KEYS), (v, KEYS), (dout, QUERIES)
        maps = tuple(rows_map(x.view(1, heads, length, work.D), rows) for x, rows in boxes)
        delta, sums = torch.empty_like(lse), torch.empty_like(q, dtype=torch.float32)
        prepare(q.numel() // 8 // AROUND, AROUND, (out, dout, delta, sums))
        args = maps, lse, delta, sums, dk, dv, length, work.SCALE
        by_keys((length // KEYS, heads), threads, args, INPUT_BYTES + room + BARRIER_BYTES)
        finish(q.numel() // 8 // AROUND, AROUND, (sums, dq, work.SCALE))

    return launch


def library(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, dout: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """What autograd runs for `hpclab.scaled_dot_product_attention`."""
    dq, dk, dv = map(torch.empty_like, (q, k, v))
    hopper_backward.launch(Problem(q, k, v, out, lse, work.SCALE), Gradients(dout, dq, dk, dv))
    return dq, dk, dv


def torch_backward(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, dout: Tensor
) -> tuple[Tensor, ...]:
    """What autograd runs for torch's: cuDNN's where FlashAttention-2 is turned off."""
    found: tuple[Tensor, ...]
    if torch.backends.cuda.flash_sdp_enabled():
        found = portable.flash2(q, k, v, out, lse, dout)
    else:
        unused, length = q.new_empty((), dtype=torch.int64), q.shape[2]
        saved = q, k, v, out, lse.unsqueeze(-1), unused, unused, None, None, None
        found = torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
            dout, *saved, length, length, 0.0, False
        )
    return found


def _step(file: str, idea: str, threads: int, room: int) -> Step:
    kernels = ["prepare", "by_keys", "finish"]
    return Step(f"attention_backward/{file}", idea, launcher(threads, room), kernels)


_PEERS = ["flash2", "cudnn"]
ATTENTION_BACKWARD = Ladder(
    "attention_backward",
    dataclasses.replace(portable.BACKWARD.work, peers=_PEERS, peer=torch_backward),
    [
        _step("1_wgmma.cu", "five products on wgmma", 256, DS_BYTES),
        _step("2_drift.cu", "warpgroups drift apart", 384, 2 * DS_BYTES),
        _step("3_bulk_add.cu", "TMA adds dq", 384, 2 * DS_BYTES + DQ_BYTES),
        Step("attention_backward/final.cu", "the library's backward pass", library, target="sm_90"),
    ],
    [
        Yardstick(
            "attention-train",
            dataclasses.replace(
                work.attention(work.YARDSTICK_SHAPE, causal=True, train=True), peers=_PEERS
            ),
            work.causal,
            bar=0.78,
            aim=1.02,
            measure="train",
            target="sm_90",
        )
    ],
)
