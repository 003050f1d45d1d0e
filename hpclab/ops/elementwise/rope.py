"""Rotary position embedding. Its backward pass is the same kernel, with the rotation transposed."""

import math
import struct
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks, layout
from hpclab.ops.elementwise.arithmetic import MUL
from hpclab.ops.kernels import kernel
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_SOURCE = "01_elementwise/kernels/rope/final.cu"
_THREADS = 256
_MOST_HEADS = 2  # of a thread
_LARGEST_HEAD = 2**30


@replayed
def _launch(tensors: tuple[Tensor, ...], interleaved: bool, transposed: bool) -> None:
    input, cos, sin, out = tensors
    batch, heads, tokens, size = input.shape
    rotated = cos.shape[-1]
    cos, sin = (each.unsqueeze(-3).expand(batch, heads, tokens, rotated) for each in (cos, sin))
    operands = input, cos, sin, out
    width = layout.PACK_BYTES // input.element_size()
    whole = size % (2 * width) == 0 and rotated % (2 * width) == 0
    if not (whole and all(_is_packable(each, width) for each in operands)):
        width = 1
    together = next(count for count in range(_MOST_HEADS, 0, -1) if heads % count == 0)
    order = [dim for dim in layout.memory_order(out) if dim != 3]
    sizes = [(batch, heads // together, tokens)[dim] for dim in order] + [size // 2 // width]

    def operand(tensor: Tensor) -> tuple[Tensor, bytes]:
        steps = tensor.stride()
        outer = [steps[dim] * (together if dim == 1 else 1) for dim in order]
        return tensor, layout.strides_struct([*outer, steps[1], steps[3]])

    threads = math.prod(sizes)
    counts = struct.pack("<q4i", threads, together, size, rotated, transposed)
    kernel(_SOURCE, "rope::rotate_heads", input.dtype, cos.dtype, width, interleaved)(
        layout.ceil_div(threads, _THREADS),
        _THREADS,
        (*map(operand, operands), layout.shape_struct(sizes) + counts),
    )


def _is_packable(tensor: Tensor, width: int) -> bool:
    width = min(width, layout.PACK_BYTES // tensor.element_size())
    return layout.is_packable(tensor, tensor.stride(), -1, width)


def _allocate(input: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(input)


def _run(input: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, transposed: bool) -> Tensor:
    out = _allocate(input)
    if out.numel():
        _launch((input, cos, sin, out), interleaved, transposed)
    return out


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, bool, bool], output: Tensor) -> None:
    input, cos, sin, ctx.interleaved, ctx.transposed = inputs
    ctx.save_for_backward(input if any(ctx.needs_input_grad[1:3]) else None, cos, sin)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    from hpclab.ops.reduction.sum import sum_to  # which itself builds on pointwise operators

    def over_heads(a: Tensor, b: Tensor, table: Tensor) -> Tensor:
        terms = MUL(a[..., : table.shape[-1]], b[..., : table.shape[-1]], dtype=torch.float32)
        return sum_to(terms, table.unsqueeze(-3).shape, table.dtype).squeeze(-3)

    input, cos, sin = ctx.saved_tensors
    of_input = of_cos = of_sin = None
    if ctx.needs_input_grad[0]:
        of_input = ROPE(grad, cos, sin, ctx.interleaved, not ctx.transposed)
    if ctx.needs_input_grad[1]:
        of_cos = over_heads(grad, input, cos)
    if ctx.needs_input_grad[2]:
        fixed, turned = (input, grad) if ctx.transposed else (grad, input)
        quarter_turn = sin.new_zeros(sin.shape), sin.new_full(sin.shape, 1.0)
        of_sin = over_heads(fixed, ROPE(turned, *quarter_turn, ctx.interleaved, False), sin)
    return of_input, of_cos, of_sin, None, None


ROPE = Operator(
    "rope(Tensor input, Tensor cos, Tensor sin, bool interleaved, bool transposed) -> Tensor",
    _run,
    _allocate,
    _backward,
    _save,
)


def check_rotation(
    operator: str, name: str, heads: Tensor, cos: Tensor, sin: Tensor, interleaved: bool
) -> None:
    """`heads` is [batch, heads, tokens, size], and the tables cover some pairs of its columns."""
    checks.check_tensor(operator, name, heads)
    checks.check_tensor(operator, "cos", cos)
    checks.check_tensor(operator, "sin", sin, (cos.dtype,))
    checks.check_same_device(operator, **{name: heads}, cos=cos, sin=sin)
    if not isinstance(interleaved, bool):
        given = type(interleaved).__name__
        raise TypeError(f"{operator}: `interleaved` must be a bool, not {given}")
    if heads.dim() != 4 or heads.shape[3] % 2 or heads.shape[3] > _LARGEST_HEAD:
        raise ValueError(
            f"{operator}: `{name}` must be [batch, heads, tokens, size] with an even size of at "
            f"most 2^30, but its shape is {tuple(heads.shape)}"
        )
    if sin.shape != cos.shape:
        raise ValueError(
            f"{operator}: `sin` has shape {tuple(sin.shape)}, but `cos` has {tuple(cos.shape)}"
        )
    if cos.dim() == 0 or cos.shape[-1] % 2 or cos.shape[-1] > heads.shape[3]:
        raise ValueError(
            f"{operator}: `cos` of shape {tuple(cos.shape)} must have an even number of columns, "
            f"and no more than the {heads.shape[3]} of `{name}`"
        )


@public
def rope(input: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Rotary position embedding: `input * cos + rotate_half(input) * sin`, as in transformers.

    Args:
        input: Queries or keys, as [batch, heads, tokens, size].
        cos: [batch or 1, tokens, columns] or [tokens, columns], with an entry for each column that
            turns. Any further columns of `input` are copied. It may have another dtype.
        sin: Of the same shape and dtype.
        interleaved: Pair each even column with the next, as GPT-J does. By default a pair is a
            column of the first half and its counterpart in the second, as in Llama.

    Returns:
        A tensor of `input`'s dtype, whose dimensions lie in memory in the same order.
    """
    check_rotation("rope", "input", input, cos, sin, interleaved)
    batch, _, tokens, _ = input.shape
    fits = cos.dim() == 2 or (cos.dim() == 3 and (cos.shape[0] == 1 or cos.shape[0] == batch))
    if not fits or cos.shape[-2] != tokens:
        raise ValueError(
            f"rope: `cos` has shape {tuple(cos.shape)}, but `input` of shape {tuple(input.shape)} "
            f"needs [{batch} or 1, {tokens}, columns] or [{tokens}, columns]"
        )
    return ROPE(input, cos, sin, interleaved, False)
