"""The product of int8 matrices: exact in int32, or scaled back to real numbers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.gemm import arguments, hopper_scaled
from hpclab.ops.quantization import int8_kernels
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_NAME = "int8_matmul"
_LONGEST = (1 << 17) - 1  # one more product of -128 and -128 would overflow a sum


def _allocate(a: Tensor, b: Tensor, *others: Any) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[1]), dtype=others[-1])


def _run(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    out = _allocate(a, b, dtype)
    _multiply((out, a, b, scale_a, scale_b, bias))
    return out


@replayed
def _multiply(tensors: Sequence[Any]) -> None:
    out, a, b, scale_a, scale_b, bias = tensors
    m, n = out.shape
    if m == 0 or n == 0:
        return
    if scale_a is not None:
        scale_a, scale_b = scale_a.view(-1, 1).expand(m, 1), scale_b.view(1, -1).expand(1, n)
    launch = int8_kernels.hopper if hopper_scaled.serves(a, b) else int8_kernels.portable
    launch(a, b, scale_a, scale_b, bias, out)


INT8_MATMUL = Operator(
    "int8_matmul(Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? bias,"
    " ScalarType dtype) -> Tensor",
    _run,
    _allocate,
)


def _check_scale(name: str, scale: Any, shape: tuple[int, int]) -> None:
    checks.check_tensor(_NAME, name, scale, (torch.float32,))
    if scale.numel() != 1 and scale.shape != shape:
        raise ValueError(
            f"{_NAME}: `{name}` has shape {tuple(scale.shape)}, and must be {shape} or have one "
            "element: a scale that changes along k cannot come out of an integer sum"
        )


@public
def int8_matmul(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    out_dtype: torch.dtype = torch.int32,
) -> Tensor:
    """`(input @ mat2) * scale_a * scale_b + bias`, with exact integer sums. It has no gradient.

    Without scales it returns those sums, as `torch._int_mm` does.

    Args:
        input: [m, k], int8, with k below 131,072. It is fastest with contiguous rows.
        mat2: [k, n], int8. It is fastest with contiguous columns, as `weight.T` has.
        scale_a: float32. One element, or [m, 1] for a scale a row.
        scale_b: float32. One element, or [1, n] for a scale a column.
        bias: [n], in `out_dtype`. It needs the scales.
        out_dtype: With scales, float32, float16 or bfloat16.
    """
    for name, operand in ("input", input), ("mat2", mat2):
        checks.check_tensor(_NAME, name, operand, (torch.int8,))
        arguments.check_rank(_NAME, name, operand, 2, 2)
        arguments.check_sizes(_NAME, name, operand)
    arguments.check_inner(_NAME, ("input", "mat2"), input, mat2, 0)
    k, n = mat2.shape
    if k > _LONGEST:
        raise ValueError(f"{_NAME}: `input` has {k} columns, and int32 holds a sum of {_LONGEST}")
    if scale_a is None and scale_b is None:
        if bias is not None or out_dtype is not torch.int32:
            given = "`bias`" if bias is not None else f"an `out_dtype` of {out_dtype}"
            raise ValueError(f"{_NAME}: {given} needs `scale_a` and `scale_b`")
    else:
        _check_scale("scale_a", scale_a, (input.shape[0], 1))
        _check_scale("scale_b", scale_b, (1, n))
        checks.check_dtype(_NAME, "out_dtype", out_dtype)
    if bias is not None:
        checks.check_tensor(_NAME, "bias", bias, (out_dtype,))
        if bias.shape != (n,):
            raise ValueError(f"{_NAME}: `bias` has shape {tuple(bias.shape)}, not {(n,)}")
    checks.check_same_device(
        _NAME, input=input, mat2=mat2, scale_a=scale_a, scale_b=scale_b, bias=bias
    )
    return INT8_MATMUL(input, mat2, scale_a, scale_b, bias, out_dtype)
