"""Which family of kernels computes a problem. It depends on the arguments and the target alone."""

from types import ModuleType

import torch
from torch import Tensor

from hpclab.ops.convolution import depthwise, direct, hopper, implicit, stem, winograd
from hpclab.ops.convolution.problem import Problem
from hpclab.runtime import target_of

ALGORITHMS = ("direct", "implicit_gemm", "winograd")
_FEWEST_PAIRS = 8  # of a channel and a filter in a group, for a GEMM's tile to be worth its zeros
_FEWEST_FOR_WINOGRAD = 32  # channels and filters: with less, the transforms cost what they save


def allows_tf32(like: Tensor) -> bool:
    """Whether torch's setting for cuDNN lets float32 be rounded to TF32, on a GPU that has it.

    As in torch, it is on by default, and has no effect on CPU tensors.
    """
    return (
        like.dtype is torch.float32
        and not like.is_cpu
        and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
        and target_of(like.device).version >= 80
    )


def _pick(problem: Problem) -> str:
    if problem.channels * problem.filters < _FEWEST_PAIRS or not implicit.serves(problem):
        return "direct"
    is_deep = min(problem.channels, problem.filters) >= _FEWEST_FOR_WINOGRAD
    return "winograd" if problem.exact and is_deep and winograd.serves(problem) else "implicit_gemm"


def family_of(problem: Problem, algorithm: str | None, *, of_weight: bool = False) -> ModuleType:
    """The module that launches the problem, or with `of_weight` its weight gradient."""
    algorithm = algorithm or _pick(problem)
    if 0 in problem.input.shape:  # the sums have no terms
        return direct
    if algorithm == "direct":
        return depthwise if depthwise.serves(problem) else direct
    family = winograd if algorithm == "winograd" and not of_weight else implicit
    if not family.serves(problem):
        raise ValueError(f"convolution: the tensors are too large for `algorithm` {algorithm!r}")
    if family is implicit and hopper.serves(problem, of_weight):
        return hopper
    return stem if family is implicit and not of_weight and stem.serves(problem) else family
