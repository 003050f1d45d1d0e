"""SwiGLU, quantized before it leaves the registers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.quantization import pieces, schemes
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_GATED = pieces.Source("06_quantization/kernels/swiglu/final.cu", "Gated")


def _allocate(gate: Tensor, up: Tensor, stored: torch.dtype, by: int) -> tuple[Tensor, Tensor]:
    return schemes.allocate(gate, stored, by)


def _run(gate: Tensor, up: Tensor, stored: torch.dtype, by: int) -> tuple[Tensor, Tensor]:
    if gate.dtype != up.dtype:
        gate, up = CAST(gate, dtype=torch.float32), CAST(up, dtype=torch.float32)
    values, scale = _allocate(gate, up, stored, by)
    _encode((gate, up, values, scale), by)
    return values, scale


@replayed
def _encode(tensors: Sequence[Any], by: int) -> None:
    gate, up, values, scale = tensors
    pieces.encode(_GATED, [gate, up], values, scale, None, by)


SWIGLU_QUANTIZE = Operator(
    "swiglu_quantize(Tensor gate, Tensor up, ScalarType stored, int by) -> (Tensor, Tensor)",
    _run,
    _allocate,
)


@public
def swiglu_quantize(
    gate: Tensor, up: Tensor, dtype: torch.dtype = torch.int8, *, by: str | int = "row"
) -> tuple[Tensor, Tensor]:
    """`quantize(swiglu(gate, up), dtype, by=by)` to the bit, without writing the product.

    `gate` and `up` have one shape. They may be halves of one tensor, as `x.chunk(2, dim=-1)`
    gives. It returns the values and the float32 scales, and has no gradient.
    """
    checks.check_tensor("swiglu_quantize", "gate", gate)
    checks.check_tensor("swiglu_quantize", "up", up)
    if up.shape != gate.shape:
        raise ValueError(
            f"swiglu_quantize: `up` has shape {tuple(up.shape)}, and `gate` {tuple(gate.shape)}"
        )
    checks.check_same_device("swiglu_quantize", gate=gate, up=up)
    format = schemes.check_format("swiglu_quantize", dtype, "gate", gate)
    group = schemes.check_by("swiglu_quantize", by, format, gate.dim())
    return SWIGLU_QUANTIZE(gate, up, format.stored, group)
