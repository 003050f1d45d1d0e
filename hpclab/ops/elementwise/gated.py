"""Gated activations: a function of `gate`, times `up`, in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import kernels
from hpclab.ops.elementwise import unary
from hpclab.ops.elementwise.arithmetic import MUL, MUL_THREE
from hpclab.ops.elementwise.plan import make_plan
from hpclab.ops.elementwise.pointwise import Pointwise
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_BACKWARD = "01_elementwise/kernels/swiglu/backward.cu"


def _allocate_gradients(grad: Tensor, gate: Tensor, up: Tensor, name: str) -> tuple[Tensor, Tensor]:
    return torch.empty_like(gate), torch.empty_like(gate)


def _run_backward(grad: Tensor, gate: Tensor, up: Tensor, name: str) -> tuple[Tensor, Tensor]:
    results = _allocate_gradients(grad, gate, up, name)
    if gate.numel():
        _launch_backward((*results, grad, gate, up), name)
    return results


@replayed
def _launch_backward(tensors: Sequence[Tensor], name: str) -> None:
    fast = tensors[0].dtype != torch.float32
    pair = [kernels.instance(f"op::{each}", fast) for each in (name, f"{name}_gradient")]
    source, function = kernels.module(_BACKWARD), kernels.instance("Gated", *pair)
    make_plan(source, function, tensors[0], tensors[1:], "both_gradients").launch(tensors)


GATED_BACKWARD = Operator(
    "gated_backward(Tensor grad, Tensor gate, Tensor up, str name) -> (Tensor, Tensor)",
    _run_backward,
    _allocate_gradients,
)


class _Gated(Pointwise):
    """Both gradients come from one launch, unless they will be summed or differentiated."""

    def _backward(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        alike = ctx.likes[0] == ctx.likes[1] and grad.dim() > 0
        if alike and all(ctx.needs_input_grad[:2]) and not torch.is_grad_enabled():
            return *GATED_BACKWARD(grad, *ctx.saved_tensors, self.name), None, None
        return super()._backward(ctx, grad)


def _gated(name: str, activation: Pointwise) -> Pointwise:
    function = _Gated(name, "swiglu/final.cu", ("gate", "up"), fast=True)
    gradient = Pointwise(f"{name}_gradient", "swiglu/final.cu", ("grad", "gate", "up"), fast=True)
    curvature = unary.CURVATURES[activation]
    function.rules = [
        lambda grad, gate, up: (gradient, grad, gate, up),
        lambda grad, gate, _up: (function, gate, grad),
    ]
    gradient.rules = [
        lambda grad, _g, gate, up: (gradient, grad, gate, up),
        lambda grad, g, gate, up: (
            MUL,
            MUL_THREE(grad, g, up, dtype=torch.float32),
            curvature(gate, dtype=torch.float32),
        ),
        lambda grad, g, gate, _up: (gradient, grad, gate, g),
    ]
    return function


SWIGLU = _gated("swiglu", unary.SILU)
GEGLU = _gated("geglu", unary.GELU)
GEGLU_TANH = _gated("geglu_tanh", unary.GELU_TANH)


@public
def swiglu(gate: Tensor, up: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`. The two may be halves of one tensor, as `x.chunk(2, dim=-1)` gives."""
    return SWIGLU(gate, up, out=out)


@public
def geglu(
    gate: Tensor, up: Tensor, *, approximate: str = "none", out: Tensor | None = None
) -> Tensor:
    """`gelu(gate, approximate=approximate) * up`."""
    return (GEGLU_TANH if unary.is_tanh_form("geglu", approximate) else GEGLU)(gate, up, out=out)
