"""The torch operator behind scaled_dot_product_attention and varlen_attention, and its gradient.

Its tensors are those of a `Problem`, but with any strides, and the mask is not yet expanded.
"""

from typing import Any

import torch
from torch import Tensor

from hpclab.ops import seeds
from hpclab.ops.attention import backward, forward, hopper, hopper_backward, hopper_forward
from hpclab.ops.attention.arguments import scale_of, with_aligned_rows
from hpclab.ops.attention.problem import Gradients, Packing, Problem
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.reduction.sum import sum_to
from hpclab.ops.registry import Operator
from hpclab.runtime.replay import replayed

_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed, Tensor? query_offsets,"
    " Tensor? key_offsets, SymInt longest_queries, SymInt longest_keys, float dropout,"
    " float? scale, SymInt? left, SymInt? right, bool bottom_right"
)
_TENSORS = 7  # of those inputs, which come first
_MASK, _QUERY_OFFSETS = 3, 5


def _empty_rows(like: Tensor, size: int, cleared: bool) -> Tensor:
    """Heads of `size`, which lie side by side for each token if those of `like` do.

    A model then merges them without a copy. Packed rows are `cleared`: some may be in no sequence.
    """
    batch, heads, rows, _ = like.shape
    shape = batch, heads, rows, size
    if heads > 1 and rows > 1 and 0 < like.stride(1) < like.stride(2):
        result = like.new_empty_strided(shape, (rows * heads * size, size, heads * size, 1))
    else:
        result = like.new_empty(shape)
    return result.zero_() if cleared else result


def _tensors_of(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    offsets = inputs[_QUERY_OFFSETS:_TENSORS]
    return *inputs[:_QUERY_OFFSETS], *(x if x is None else x.contiguous() for x in offsets)


def _problem(tensors: tuple[Any, ...], settings: tuple[Any, ...]) -> Problem:
    q, k, v, mask, seed, query_offsets, key_offsets, out, lse = tensors
    q, k, v, out = map(with_aligned_rows, (q, k, v, out))
    longest_queries, longest_keys, dropout, scale, *band = settings
    packing = None
    if query_offsets is not None:
        packing = Packing(query_offsets, key_offsets, longest_queries, longest_keys)
    if mask is not None:
        mask = mask.expand(*q.shape[:3], k.shape[2])
    left, right, bottom_right = band
    scale = scale_of(scale, q)
    return Problem(
        q, k, v, out, lse, scale, left, right, bottom_right, mask, dropout, seed, packing
    )


def _has_heads(inputs: tuple[Any, ...]) -> bool:
    q, offsets = inputs[0], inputs[_QUERY_OFFSETS]
    return bool(q.shape[0] and q.shape[1]) and (offsets is None or len(offsets) > 1)


def _allocate(*inputs: Any) -> tuple[Tensor, Tensor]:
    q, v, packed = inputs[0], inputs[2], inputs[_QUERY_OFFSETS] is not None
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    return _empty_rows(q, v.shape[3], packed), lse.fill_(-torch.inf) if packed else lse


@replayed
def _launch(tensors: tuple[Any, ...], *settings: Any) -> None:
    problem = _problem(tensors, settings)
    (hopper_forward if hopper.serves(problem) else forward).launch(problem)


def _run(*inputs: Any) -> tuple[Tensor, Tensor]:
    results = _allocate(*inputs)
    if _has_heads(inputs):
        _launch((*_tensors_of(inputs), *results), *inputs[_TENSORS:])
    return results


def _allocate_gradients(
    to_out: Tensor, to_lse: Tensor | None, out: Tensor, lse: Tensor, wants_mask: bool, *inputs: Any
) -> tuple[Tensor, ...]:
    cleared = inputs[_QUERY_OFFSETS] is not None or not _has_heads(inputs)
    to_mask = inputs[_MASK].new_empty(inputs[_MASK].shape) if wants_mask else out.new_empty(0)
    return *(_empty_rows(x, x.shape[3], cleared) for x in inputs[:3]), to_mask


@replayed
def _launch_gradients(tensors: tuple[Any, ...], deterministic: bool, *settings: Any) -> None:
    problem = _problem(tensors[:-6], settings)
    to_out, to_q, to_k, to_v, to_lse, to_mask = tensors[-6:]
    to_out = with_aligned_rows(to_out)
    if problem.mask is not None and to_mask is not None:
        to_mask = to_mask.expand(problem.mask.shape)
    gradients = Gradients(to_out, to_q, to_k, to_v, to_lse, to_mask)
    if hopper_backward.serves(problem, gradients, deterministic):
        hopper_backward.launch(problem, gradients)
    else:
        backward.launch(problem, gradients, deterministic)


def _run_gradients(
    to_out: Tensor, to_lse: Tensor | None, out: Tensor, lse: Tensor, wants_mask: bool, *inputs: Any
) -> tuple[Tensor, ...]:
    *to_operands, to_mask = _allocate_gradients(to_out, to_lse, out, lse, False, *inputs)
    deterministic = torch.are_deterministic_algorithms_enabled()
    mask, sums = inputs[_MASK], None
    if wants_mask:  # where it is broadcast, atomics add to it, unless each score has its own place
        whole = *lse.shape, inputs[1].shape[2]
        sums = lse.new_zeros(whole if deterministic else mask.shape)
    if _has_heads(inputs):
        given = *_tensors_of(inputs), out, lse
        gradients = to_out, *to_operands, to_lse, sums
        _launch_gradients((*given, *gradients), deterministic, *inputs[_TENSORS:])
    if sums is not None and sums.shape != mask.shape:
        to_mask = sum_to(sums, mask.shape, mask.dtype)
    elif sums is not None:
        to_mask = sums if sums.dtype == mask.dtype else CAST(sums, dtype=mask.dtype)
    return *to_operands, to_mask


GRADIENTS = Operator(
    "attention_backward(Tensor to_out, Tensor? to_lse, Tensor out, Tensor lse, bool wants_mask,"
    f" {_INPUTS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _run_gradients,
    _allocate_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.settings = inputs[_TENSORS:]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, *inputs[:_TENSORS])


def _backward(ctx: Any, to_out: Tensor | None, to_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    out, lse, *tensors = ctx.saved_tensors
    to_out = torch.zeros_like(out) if to_out is None else to_out
    wanted = ctx.needs_input_grad
    found = GRADIENTS(to_out, to_lse, out, lse, wanted[_MASK], *tensors, *ctx.settings)
    return tuple(found[index] if wants else None for index, wants in enumerate(wanted))


ATTEND = Operator(f"attention({_INPUTS}) -> (Tensor, Tensor)", _run, _allocate, _backward, _save)


def draw_seed(dropout: float, like: Tensor) -> Tensor | None:
    return seeds.draw_seed(like) if dropout > 0 else None
