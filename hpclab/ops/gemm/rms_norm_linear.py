"""A linear layer with the RMSNorm before it and a SwiGLU after it. One token takes one launch."""

import struct
from typing import Any

import torch
from torch import Tensor

from hpclab.ops.elementwise.gated import swiglu
from hpclab.ops.gemm import arguments
from hpclab.ops.gemm.linear import linear
from hpclab.ops.gemm.product import is_aligned, matrices
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import PACK_BYTES, ceil_div
from hpclab.ops.reduction.layer_norm import rms_norm
from hpclab.ops.reduction.norm_arguments import check_companions, rms_eps
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_NAME = "rms_norm_linear"
_SOURCE = "03_gemm/kernels/gemv/normed.cu"
_WARP = 32
_MOST_WARPS = 4
_ROWS = 2  # of the weights, that a block takes


@replayed
def _launch(tensors: tuple[Any, ...], eps: float, gated: bool) -> None:
    input, norm_weight, weight, bias, out = tensors
    x, n, k = input.view(-1), out.numel(), weight.shape[1]
    width = PACK_BYTES // x.element_size()
    aligned = is_aligned(x, 0) and is_aligned(norm_weight, 0) and is_aligned(weight, 1)
    vectors = [piece for each in (x, norm_weight, bias) for piece in _vector(each)]
    problem = *vectors, *matrices(weight[None]), out, struct.pack("<2i", n, k), eps, bytes(4)
    kernel(_SOURCE, "gemv::normed_rows", x.dtype, gated, aligned and k % width == 0)(
        ceil_div(weight.shape[0], _ROWS),
        _WARP * min(_MOST_WARPS, ceil_div(k, _WARP * width)),
        (problem,),
        overlap=True,
    )


def _vector(tensor: Tensor | None) -> tuple[Any, ...]:
    """The struct `Vector`."""
    return (bytes(16),) if tensor is None else (tensor, struct.pack("<q", tensor.stride(0)))


def _allocate(
    input: Tensor, norm_weight: Tensor, weight: Tensor, bias: Tensor | None, eps: float, gated: bool
) -> Tensor:
    return input.new_empty((*input.shape[:-1], weight.shape[0] // 2 if gated else weight.shape[0]))


def _run(
    input: Tensor, norm_weight: Tensor, weight: Tensor, bias: Tensor | None, eps: float, gated: bool
) -> Tensor:
    out = _allocate(input, norm_weight, weight, bias, eps, gated)
    if out.numel():
        _launch((input, norm_weight, weight, bias, out), eps, gated)
    return out


ONE_TOKEN = Operator(
    "rms_norm_linear(Tensor input, Tensor norm_weight, Tensor weight, Tensor? bias, float eps,"
    " bool gated) -> Tensor",
    _run,
    _allocate,
)


@public
def rms_norm_linear(
    input: Tensor,
    norm_weight: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    eps: float | None = None,
    gated: bool = False,
) -> Tensor:
    """`linear(rms_norm(input, norm_weight.shape, norm_weight, eps), weight, bias)`.

    For one token that needs no gradient it is a single kernel, which rounds only its result.
    Otherwise it calls those operators in turn.

    Args:
        input: [..., k].
        norm_weight: [k].
        weight: [n, k].
        bias: [n].
        eps: As in `rms_norm`.
        gated: Return `swiglu(gate, up)`, where those are the two halves of the n results.
    """
    named = {"input": input, "norm_weight": norm_weight, "weight": weight}
    given = arguments.operands(_NAME, **(named if bias is None else {**named, "bias": bias}))
    input, norm_weight, weight = given[:3]
    bias = None if bias is None else given[3]
    arguments.check_rank(_NAME, "input", input, 1, None)
    arguments.check_rank(_NAME, "weight", weight, 2, 2)
    arguments.check_sizes(_NAME, "weight", weight)
    arguments.check_inner(_NAME, ("input", "weight"), input, weight, -1)
    n, k = weight.shape
    check_companions(_NAME, input, (k,), norm_weight=norm_weight)
    check_companions(_NAME, input, (n,), bias=bias)
    eps = rms_eps(_NAME, eps)
    if not isinstance(gated, bool):
        raise TypeError(f"{_NAME}: `gated` must be a bool, not {type(gated).__name__}")
    if gated and n % 2:
        raise ValueError(f"{_NAME}: `weight` has {n} rows, but `gated` needs an even number")

    trains = torch.is_grad_enabled() and any(each.requires_grad for each in given)
    if k > 0 and input.numel() == k and not trains:
        return ONE_TOKEN(input, norm_weight, weight, bias, eps, gated)
    result = linear(rms_norm(input, (k,), norm_weight, eps), weight, bias)
    return swiglu(result[..., : n // 2], result[..., n // 2 :]) if gated else result
