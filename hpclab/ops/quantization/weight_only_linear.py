"""A linear layer whose weights are int4 or int8, and whose input stays in floating point."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.gemm import arguments
from hpclab.ops.gemm.batches import multiply_into
from hpclab.ops.gemm.multiply import MULTIPLY
from hpclab.ops.layout import PACK_BYTES
from hpclab.ops.quantization import schemes, w4a16
from hpclab.ops.quantization.dequantize import DEQUANTIZE
from hpclab.ops.reduction.sum import sum_to
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_NAME = "weight_only_linear"


def _allocate(input: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return input.new_empty((*input.shape[:-1], weight.shape[0]))


def _run(
    input: Tensor,
    weight: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    bias: Tensor | None,
    by: int,
) -> Tensor:
    out, k = _allocate(input, weight), input.shape[-1]
    if out.numel() == 0:
        return out
    group = by if 0 < by < k else k
    if w4a16.serves(input, weight, scale, group):
        _multiply((out, *map(_aligned, (input, weight, scale, zero_point, bias))), group)
    else:
        floats = DEQUANTIZE(weight, scale, zero_point, by, input.dtype)
        multiply_into(_rows(out), _rows(input), floats.t(), bias)
    return out


def _rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() > 1 else tensor.unsqueeze(0)


def _aligned(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or (tensor.is_contiguous() and tensor.data_ptr() % PACK_BYTES == 0):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


@replayed
def _multiply(tensors: Sequence[Any], group: int) -> None:
    out, input, weight, scale, zero_point, bias = tensors
    w4a16.launch(out, input.view(-1, input.shape[-1]), weight, scale, zero_point, bias, group)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, weight, scale, zero_point, _, ctx.by = inputs
    ctx.save_for_backward(weight, scale, zero_point)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wants_input, _, wants_scale, *_ = ctx.needs_input_grad
    if wants_scale:
        raise NotImplementedError(f"hpclab's {_NAME} has no derivative for `scale`: detach it")
    weight, scale, zero_point = ctx.saved_tensors
    to_input = to_bias = None
    if wants_input:
        floats = DEQUANTIZE(weight, scale, zero_point, ctx.by, grad.dtype)
        to_input = MULTIPLY(_rows(grad), floats, None, 1.0, 1.0)
        to_input = to_input if grad.dim() > 1 else to_input.squeeze(0)
    if ctx.needs_input_grad[4]:
        to_bias = sum_to(grad, weight.shape[:1], grad.dtype)
    return to_input, None, None, None, to_bias, None


WEIGHT_ONLY_LINEAR = Operator(
    "weight_only_linear(Tensor input, Tensor weight, Tensor scale, Tensor? zero_point,"
    " Tensor? bias, int by) -> Tensor",
    _run,
    _allocate,
    _backward,
    _save,
)


@public
def weight_only_linear(
    input: Tensor,
    weight: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    by: str | int | None = None,
) -> Tensor:
    """`input @ dequantize(weight, scale, zero_point, by=by).T + bias`, in the input's dtype.

    With few rows of 16-bit input it reads the weights as they are. Otherwise it holds them
    dequantized for the length of the call. It saves time only for the few rows of decoding. The
    input and the bias have gradients.

    Args:
        input: [..., k], float32, float16 or bfloat16.
        weight: As `quantize` returns it: int8 [n, k], or uint8 [n, k / 2] for int4.
        scale: float32, float16 or bfloat16, with one element or of shape [n, groups].
        zero_point: Of `scale`'s shape and `weight`'s dtype, and for int4 from 0 to 15.
        bias: [n], in the input's dtype.
        by: As it was for `quantize`. Only groups need it. Multiples of 32 are fast, and those of
            128 the fastest.
    """
    if bias is None:
        (input,) = arguments.operands(_NAME, input=input)
    else:
        input, bias = arguments.operands(_NAME, input=input, bias=bias)
    checks.check_tensor(_NAME, "weight", weight, (torch.uint8, torch.int8))
    checks.check_tensor(_NAME, "scale", scale)
    arguments.check_rank(_NAME, "input", input, 1, None)
    arguments.check_rank(_NAME, "weight", weight, 2, 2)
    format = schemes.STORED_AS[weight.dtype]
    n, k = weight.shape[0], weight.shape[1] * format.per_byte
    if input.shape[-1] != k:
        raise ValueError(
            f"{_NAME}: `input` has shape {tuple(input.shape)}, but `weight`, which is "
            f"{weight.dtype} {tuple(weight.shape)}, has {k} values in a row"
        )
    if by is None:
        by = "tensor" if scale.numel() == 1 else "row"
    group = schemes.check_by(_NAME, by, format, 2)
    schemes.check_scales(_NAME, (n, k), format, group, scale, zero_point)
    if bias is not None and bias.shape != (n,):
        raise ValueError(f"{_NAME}: `bias` has shape {tuple(bias.shape)}, not {(n,)}")
    checks.check_same_device(_NAME, input=input, weight=weight, scale=scale, zero_point=zero_point)
    return WEIGHT_ONLY_LINEAR(input, weight, scale, zero_point, bias, group)
