"""Draw a token from each row of logits, with a temperature, top-k and top-p."""

import math

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.kernels import kernel
from hpclab.ops.reduction.extremes import argmax
from hpclab.ops.reduction.norm_arguments import check_number
from hpclab.ops.reduction.topk import TOPK, as_rows
from hpclab.ops.registry import Operator, public
from hpclab.ops.seeds import draw_seed

_SOURCE = "02_reduction/kernels/topk/sample.cu"
_FEW_TOKENS = 1024  # up to which one warp takes a row
_MOST_TOKENS = 2**30
_FLOAT32 = torch.finfo(torch.float32)


def _allocate(logits: Tensor, *_: object) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.int64)


def _run(
    logits: Tensor, tokens: Tensor | None, seed: Tensor, temperature: float, top_p: float
) -> Tensor:
    out = _allocate(logits)
    if out.numel():
        matrix = as_rows(logits, logits.dim() - 1)
        rows, width = matrix.shape
        threads = 32 if width <= _FEW_TOKENS else 1024
        # Neither may round to 0 in float32, nor the scale to infinity.
        scale = min(max(math.log2(math.e) / temperature, _FLOAT32.tiny), _FLOAT32.max)
        top_p = max(top_p, _FLOAT32.tiny)
        tokens = None if tokens is None else tokens.contiguous()
        args = matrix, matrix.stride(0), width, tokens, scale, top_p, seed, out
        kernel(_SOURCE, "sampling::sample", logits.dtype, threads)(rows, threads, args)
    return out


SAMPLE = Operator(
    "sample(Tensor logits, Tensor? tokens, Tensor seed, float temperature, float top_p) -> Tensor",
    _run,
    _allocate,
)


@public
def sample(
    logits: Tensor, *, temperature: float = 1.0, top_k: int | None = None, top_p: float = 1.0
) -> Tensor:
    """An index drawn from `softmax(logits / temperature)` along the last dimension, as int64.

    The options apply in the order of transformers' `generate`. Of equal logits, the one with the
    lower index ranks first. The random numbers come from torch's generator, and each replay of a
    CUDA graph draws new ones. A row with NaN or +inf, or of -inf alone, is a device assertion.

    Args:
        logits: [..., tokens]. A token whose logit is -inf is never drawn.
        temperature: 0 gives `argmax`.
        top_k: Keep only so many of the likeliest tokens.
        top_p: Of those, keep only the likeliest few that together have this part of their weight.
    """
    checks.check_tensor("sample", "logits", logits)
    if logits.dim() == 0 or not 0 < logits.shape[-1] <= _MOST_TOKENS:
        raise ValueError(
            "sample: `logits` must have 1 to 2^30 tokens in its last dimension, "
            f"but its shape is {tuple(logits.shape)}"
        )
    temperature = check_number("sample", "temperature", temperature)
    top_p = check_number("sample", "top_p", top_p)
    if not 0 < top_p <= 1:
        raise ValueError(f"sample: `top_p` must be above 0 and at most 1, not {top_p}")
    if top_k is not None and (top_k := checks.check_integer("sample", "top_k", top_k)) < 1:
        raise ValueError(f"sample: `top_k` must be 1 or more, or None for all, not {top_k}")
    logits, tokens = logits.detach(), None
    if temperature == 0:
        return argmax(logits, -1)
    if top_k is not None and top_k < logits.shape[-1]:
        logits, tokens = TOPK(logits, top_k, logits.dim() - 1, True)
    return SAMPLE(logits, tokens, draw_seed(logits), temperature, top_p)
