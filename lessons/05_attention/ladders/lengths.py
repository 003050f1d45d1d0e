"""Studies of the sequence's length: speed beside the peers, and quadratic against linear memory."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hpclab.course import Study, Work, timing
from hpclab.course.accuracy import first_error
from hpclab.course.checking import WrongResultError
from hpclab.course.fingerprints import prepare
from hpclab.course.lessons import Lesson
from hpclab.course.measuring import peers_of
from hpclab.course.settings import portable

from . import work
from .forward import FORWARD

LENGTHS = [512 << doublings for doublings in range(7)]
TOKENS, HEADS = 16384, 16  # a batch has this many tokens, or else one sequence
FEW_HEADS = 4  # at 16,384 tokens their scores are the most that step 1 can index
LONGEST = 131072


def check_last_row(out: Tensor, q: Tensor, k: Tensor, v: Tensor) -> None:
    """The last query sees every key, causal or not, and its answer is cheap at any length."""
    wide = q[:, :, -1:].double(), k.double(), v.double()
    exact = work.formula(*wide)
    if error := first_error(out[:, :, -1:], exact, exact.to(out.dtype), work.terms(*wide)):
        raise WrongResultError(f"attention over {q.shape[2]} tokens is wrong: {error}")


def rivals_for(
    problem: Work, operator: Callable[..., Tensor], device: torch.device
) -> dict[str, Callable[[], Any]]:
    """A call of the operator and of each peer. With a fourth input they run backward too."""
    inputs = problem.inputs(problem.shape, device)
    check_last_row(*(x[-1:] for x in (operator(*inputs[:3]), *inputs[:3])))
    functions = [("hpclab", operator), *peers_of(problem, inputs[:3])]
    measure = "train" if len(inputs) > 3 else "device"
    return {name: prepare(function, inputs, measure) for name, function in functions}


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int:
    """The most memory that a call holds at once: its results and its scratch, not its inputs."""
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    call()
    return torch.cuda.max_memory_allocated(device) - before


def speeds(lesson: Lesson, device: torch.device) -> dict[str, list[dict[str, Any]]]:
    """The inputs alone are several times the L2 cache, so one set of them will do."""

    def at(length: int, causal: bool, train: bool) -> dict[str, Any]:
        shape = max(TOKENS // length, 1), HEADS, length
        problem = replace(work.attention(shape, causal, train), peers=["flash2", "cudnn"])
        rivals = rivals_for(problem, work.causal if causal else work.full, device)
        times = timing.time_on_device({name: [call] for name, call in rivals.items()})
        assert problem.flops
        return {
            "length": length,
            "flops": problem.flops(*problem.meta_inputs()),
            "us": {name: each.us for name, each in times.items()},
        }

    kinds = {"forward": (False, False), "causal": (True, False), "train": (True, True)}
    with portable(device):
        return {kind: [at(length, *how) for length in LENGTHS] for kind, how in kinds.items()}


def growth(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """The forward pass with a matrix of scores, fused in float32, and as the library runs it."""
    runners = {name: lesson.runner(FORWARD.step(name)) for name in ("score_matrix", "fused")}

    def at(length: int) -> dict[str, Any]:
        q, k, v = work.tensors((1, FEW_HEADS, length), device)

        def step(name: str) -> Tensor:
            return runners[name]((q, k, v), [torch.empty_like(q)])[0]

        calls = {name: functools.partial(step, name) for name in runners}
        calls["final"] = functools.partial(work.full, q, k, v)
        for call in calls.values():
            check_last_row(call(), q, k, v)
        peaks = {name: peak_bytes(call, device) for name, call in calls.items()}
        return {"length": length, "us": timing.race(calls), "peak_bytes": peaks}

    with portable(device):
        return [at(length) for length in LENGTHS[:-1]]


def longest(lesson: Lesson, device: torch.device) -> dict[str, Any]:
    """Forward and backward over one very long sequence."""
    problem = work.attention((1, FEW_HEADS, LONGEST), causal=True, train=True)
    with portable(device):
        rivals = rivals_for(problem, work.causal, device)
        peaks = {name: peak_bytes(call, device) for name, call in rivals.items()}
        us = {name: round(timing.elapsed_us(call)) for name, call in rivals.items()}
    return {
        "work": problem.description,
        "score_bytes": FEW_HEADS * LONGEST**2 * torch.float32.itemsize,
        "peak_bytes": peaks,
        "us": us,
    }


_FINAL = ["forward/final.cu", "backward/final.cu", "backward/strips.cu"]
SPEEDS = Study("lengths", speeds, _FINAL)
GROWTH = Study("growth", growth, ["forward/1_score_matrix.cu", "forward/2_fused.cu", _FINAL[0]])
LONG_SEQUENCE = Study("long_sequence", longest, _FINAL)
