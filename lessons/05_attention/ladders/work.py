"""The problems of the forward and backward ladders, with their answers and tolerances."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import hpclab
from hpclab.course import Work, require_round
from hpclab.course.accuracy import as_tuple

D = 128
SCALE = D**-0.5
ROW_BYTES = 2 * D
LADDER_SHAPE = (1, 16, 4096)  # batch, heads and length: a quarter of the yardsticks' work
YARDSTICK_SHAPE = (4, 16, 4096)
SMALL_SHAPE = (1, 2, 256)

# Tensor Cores take weights in bfloat16. Their rounding errors add up like a random walk, whose
# length this turns into `Work.terms`.
_ROUNDING = torch.finfo(torch.bfloat16).eps / 2 / torch.finfo(torch.float32).eps


def sizes_of(q: Tensor, *others: Tensor, tile: int) -> tuple[int, int]:
    """The heads of the whole batch, and their length."""
    if q.shape[-1] != D or not all(x.shape == q.shape and x.is_contiguous() for x in (q, *others)):
        raise ValueError(
            f"this step takes contiguous tensors of one shape, with heads of {D}; "
            "the ladder's final step takes any"
        )
    length = q.shape[-2]
    require_round(tile, length)
    require_round(D, q.numel())
    return q.shape[:-2].numel(), length


def head_by_head(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give `function` one head at a time, so that only one matrix of scores exists at once."""

    def one(*head: Tensor, **options: Any) -> tuple[Tensor, ...]:
        if any(x.requires_grad for x in head):
            return as_tuple(checkpoint(function, *head, use_reentrant=False, **options))
        return as_tuple(function(*head, **options))

    @functools.wraps(function)
    def every(*tensors: Tensor, **options: Any) -> Any:
        if tensors[0].is_meta:
            return function(*tensors, **options)
        heads = zip(*(x.flatten(0, 1) for x in tensors), strict=True)
        found = zip(*(one(*head, **options) for head in heads), strict=True)
        results = tuple(torch.stack(each).unflatten(0, tensors[0].shape[:2]) for each in found)
        return results if len(results) > 1 else results[0]

    return every


def scores(q: Tensor, k: Tensor, causal: bool = False) -> Tensor:
    s = q.shape[-1] ** -0.5 * q @ k.mT
    if not causal:
        return s
    later = torch.ones(s.shape[-2:], dtype=torch.bool, device=s.device).triu(1)
    return s.masked_fill(later, -torch.inf)


@head_by_head
def formula(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    return scores(q, k, causal).softmax(-1) @ v


def _walk(weights: Tensor, rows: Tensor) -> Tensor:
    return _ROUNDING * (weights.square() @ rows.square()).sqrt()


@head_by_head
def terms(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    return _walk(scores(q, k, causal).softmax(-1), v)


@head_by_head
def training_terms(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, causal: bool = False
) -> tuple[Tensor, ...]:
    """Those of out, dq, dk and dv. The errors of `out` reach a whole row of ds, through delta."""
    p = scores(q, k, causal).softmax(-1)
    out, of_out = p @ v, _walk(p, v)
    ds = p * (dout @ v.mT - (dout * out).sum(-1, keepdim=True))
    of_delta = (dout * of_out.hypot(_ROUNDING * out)).norm(dim=-1, keepdim=True)
    of_dq = _walk(ds, k) + of_delta * (p @ k).abs()
    of_dk = _walk(ds.mT, q) + _walk((p * of_delta).mT, q) / _ROUNDING
    scale = q.shape[-1] ** -0.5
    return of_out, scale * of_dq, scale * of_dk, _walk(p.mT, dout)


def tensors(
    shape: tuple[int, ...], device: torch.device, count: int = 3, size: int = D
) -> tuple[Tensor, ...]:
    return tuple(
        torch.randn(*shape, size, dtype=torch.bfloat16, device=device) for _ in range(count)
    )


def flops(q: Tensor, products: int, causal: bool = False) -> int:
    """Masked scores do not count, nor does a product that is computed twice."""
    return 2 * products * q.numel() * q.shape[-2] // (2 if causal else 1)


def describe(what: str, shape: tuple[int, ...], size: int = D) -> str:
    batch, heads, length = shape
    return f"{what}, bfloat16, b{batch} h{heads} s{length} d{size}"


def attention(
    shape: tuple[int, ...], causal: bool = False, train: bool = False, size: int = D
) -> Work:
    """With `train`, the last input is the output's gradient."""
    what = "causal " * causal + "attention" + ", forward and backward" * train
    return Work(
        describe(what, shape, size),
        functools.partial(tensors, count=3 + train, size=size),
        shape,
        SMALL_SHAPE,
        functools.partial(formula, causal=causal),
        ["flash2"],
        terms=functools.partial(training_terms if train else terms, causal=causal),
        flops=lambda q, *_: flops(q, 7 if train else 2, causal),
        peer=functools.partial(functional.scaled_dot_product_attention, is_causal=causal),
    )


def full(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return hpclab.scaled_dot_product_attention(q, k, v)


def causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return hpclab.scaled_dot_product_attention(q, k, v, is_causal=True)
