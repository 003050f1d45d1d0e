"""The norm of each head, rotary position embedding and the write to the cache, in one launch."""

import struct
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks, layout
from hpclab.ops.attention import arguments
from hpclab.ops.attention.split_keys import integers
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.elementwise.rope import check_rotation
from hpclab.ops.gemm.arguments import check_rank, check_sizes, operands
from hpclab.ops.kernels import kernel
from hpclab.ops.reduction.norm_arguments import check_companions, rms_eps
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_NAME = "rope_and_cache"
_SOURCE = "05_attention/kernels/decode/append.cu"
_WARP = 32
_WARPS = 4


@replayed
def _launch(tensors: tuple[Any, ...], eps: float, interleaved: bool) -> None:
    q, k, v, cos, sin, key_cache, value_cache, lengths, page_table, q_norm, k_norm, out = tensors
    batch, heads, tokens, size = q.shape
    pages, key_heads, page_size, _ = key_cache.shape
    capacity = min(page_size * (1 if page_table is None else page_table.shape[1]), len(cos))
    kinds = [
        (*_strided(source), *_strided(target), *_strided(norm))
        for source, target, norm in [
            (q, out, q_norm),
            (k, key_cache, k_norm),
            (v, value_cache, None),
        ]
    ]
    tables = *_strided(cos[None, None]), *_strided(sin[None, None])
    sequences = (
        *integers(lengths),
        *integers(page_table),
        layout.divisor_struct(max(page_size, 1)),
        struct.pack("<2q", pages, capacity),
        layout.shape_struct([batch, tokens, heads + 2 * key_heads]),
        struct.pack("<4i", batch, heads, key_heads, size),
    )
    kernel(_SOURCE, "decoding::append", q.dtype, cos.dtype)(
        layout.ceil_div(batch * tokens * (heads + 2 * key_heads), _WARPS),
        _WARPS * _WARP,
        (*kinds, (*tables, struct.pack("<2i", cos.shape[1], interleaved)), sequences, eps),
        overlap=True,
    )


def _strided(tensor: Tensor | None) -> tuple[Any, ...]:
    """The struct `AnyHeads`, or for a vector or None the struct `Row`."""
    return (bytes(16),) if tensor is None else (tensor, layout.strides_struct(tensor.stride()))


def _allocate(query: Tensor, *_: Any) -> Tensor:
    return query.new_empty(query.shape)


def _run(*args: Any) -> Tensor:
    *tensors, eps, interleaved = args
    out = _allocate(*args)
    if out.shape[3]:
        _launch((*tensors, out), eps, interleaved)
    return out


APPEND = Operator(
    "rope_and_cache(Tensor query, Tensor key, Tensor value, Tensor cos, Tensor sin,"
    " Tensor(a!) key_cache, Tensor(b!) value_cache, Tensor lengths, Tensor? page_table,"
    " Tensor? query_norm, Tensor? key_norm, float eps, bool interleaved) -> Tensor",
    _run,
    _allocate,
)


@public
def rope_and_cache(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cos: Tensor,
    sin: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    lengths: Tensor,
    *,
    page_table: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    eps: float | None = None,
    interleaved: bool = False,
) -> Tensor:
    """Rotate the newest tokens' queries and keys, and write their keys and values into the cache.

    It prepares for `decode_attention`, and takes the same caches, `lengths` and `page_table`. The
    host reads neither of those, and an entry that is out of range is a device assertion. It has
    no gradient.

    Args:
        query: [batch, heads, tokens, size]: each sequence's last tokens.
        key: [batch, key_heads, tokens, size].
        value: Of the same shape.
        cos: [positions, columns]: as in `rope`, but with a row for every position.
        sin: Of the same shape and dtype.
        key_cache: [batch, key_heads, capacity, size], or with a page table
            [pages, key_heads, page_size, size]. It is written in place.
        value_cache: Of the same shape.
        lengths: [batch], int32 or int64: the tokens of each sequence, the new ones included. If
            that is less than `tokens`, the first are padding: they are not written, and their
            queries become zeros.
        page_table: [batch, pages of a sequence], int32 or int64.
        query_norm: [size]: the weight of an RMSNorm of each head, before it turns.
        key_norm: The same for the keys.
        eps: As in `rms_norm`.
        interleaved: As in `rope`.

    Returns:
        The rotated queries. Under autocast they have the caches' dtype.
    """
    operands(_NAME, False, key_cache=key_cache, value_cache=value_cache)
    query, key, value = (
        _like_cache(name, each, key_cache)
        for name, each in (("query", query), ("key", key), ("value", value))
    )
    query_norm = None if query_norm is None else _like_cache("query_norm", query_norm, key_cache)
    key_norm = None if key_norm is None else _like_cache("key_norm", key_norm, key_cache)
    check_rotation(_NAME, "query", query, cos, sin, interleaved)
    check_rank(_NAME, "cos", cos, 2, 2)
    check_companions(_NAME, query, query.shape[3:], query_norm=query_norm, key_norm=key_norm)
    _check_heads(query, key, value)
    _check_caches(key, key_cache, value_cache, lengths, page_table)
    eps = rms_eps(_NAME, eps)
    tensors = query, key, value, cos, sin, key_cache, value_cache, lengths, page_table
    tensors += (query_norm, key_norm)  # type: ignore[assignment]
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        raise NotImplementedError(f"hpclab's {_NAME} has no derivative: use `torch.no_grad()`")
    if checks.has_memory(key_cache):
        torch.autograd.graph.increment_version([key_cache, value_cache])
    return APPEND(*tensors, eps, interleaved)


def _like_cache(name: str, tensor: Tensor, cache: Tensor) -> Tensor:
    checks.check_tensor(_NAME, name, tensor)
    if tensor.dtype != cache.dtype and torch.is_autocast_enabled(
        "cuda" if cache.is_cuda else "cpu"
    ):
        tensor = CAST(tensor, dtype=cache.dtype)
    return operands(_NAME, False, key_cache=cache, **{name: tensor})[1]


def _check_heads(query: Tensor, key: Tensor, value: Tensor) -> None:
    check_rank(_NAME, "key", key, 4, 4)
    check_sizes(_NAME, "query", query)
    check_companions(_NAME, key, key.shape, value=value)
    for dim, what in (0, "batch size"), (2, "number of tokens"), (3, "head size"):
        arguments.check_agree(_NAME, what, dim, query=query, key=key)


def _check_caches(
    key: Tensor, key_cache: Tensor, value_cache: Tensor, lengths: Tensor, page_table: Tensor | None
) -> None:
    check_rank(_NAME, "key_cache", key_cache, 4, 4)
    check_sizes(_NAME, "key_cache", key_cache)
    check_companions(_NAME, key_cache, key_cache.shape, value_cache=value_cache)
    for dim, what in (1, "number of heads"), (3, "head size"):
        arguments.check_agree(_NAME, what, dim, key=key, key_cache=key_cache)
    arguments.check_integers(_NAME, "lengths", lengths, 1, key=key)
    if page_table is None:
        arguments.check_agree(_NAME, "batch size", 0, key=key, key_cache=key_cache)
    else:
        arguments.check_integers(_NAME, "page_table", page_table, 2, key=key)
    if checks.has_memory(key_cache):
        for name, cache in ("key_cache", key_cache), ("value_cache", value_cache):
            checks.check_distinct_elements(_NAME, name, cache)
        if checks.overlaps(key_cache, value_cache):
            raise ValueError(f"{_NAME}: `value_cache` overlaps `key_cache`")
