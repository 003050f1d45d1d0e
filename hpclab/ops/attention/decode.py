"""The attention of a sequence's newest tokens over its cache."""

from typing import Any

import torch
from torch import Tensor

from hpclab.ops.attention import arguments, split_keys
from hpclab.ops.attention.problem import LONGEST
from hpclab.ops.gemm.arguments import check_rank, operands
from hpclab.ops.registry import Operator, public
from hpclab.runtime.replay import replayed

_NAME = "decode_attention"
_launch = replayed(split_keys.launch)


def _allocate(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    lengths: Tensor | None,
    page_table: Tensor | None,
    scale: float | None,
    keep_lse: bool,
) -> tuple[Tensor, Tensor]:
    lse = query.new_empty(query.shape[:-1] if keep_lse else 0, dtype=torch.float32)
    return query.new_empty(query.shape), lse


def _run(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    lengths: Tensor | None,
    page_table: Tensor | None,
    scale: float | None,
    keep_lse: bool,
) -> tuple[Tensor, Tensor]:
    out, lse = _allocate(query, key_cache, value_cache, lengths, page_table, scale, keep_lse)
    if out.numel():
        tensors = query, key_cache, value_cache, lengths, page_table, out, lse if keep_lse else None
        _launch(tensors, arguments.scale_of(scale, query))
    return out, lse


DECODE = Operator(
    "decode_attention(Tensor query, Tensor key_cache, Tensor value_cache, Tensor? lengths,"
    " Tensor? page_table, float? scale, bool keep_lse) -> (Tensor, Tensor)",
    _run,
    _allocate,
)


@public
def decode_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    lengths: Tensor | None = None,
    *,
    page_table: Tensor | None = None,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """The causal attention of each sequence's last few tokens over its cache. It has no gradient.

    The host never reads `lengths` or `page_table`, so a CUDA graph follows them as they change. A
    length or a page number that is out of range is a device assertion. What lies past a sequence's
    length is never read, and a token that sees no key gives zeros.

    Args:
        query: [batch, heads, tokens, size], usually of one token. The keys and values of these
            tokens are already in the cache, as its last.
        key_cache: [batch, key_heads, capacity, size], or with a page table
            [pages, key_heads, page_size, size]. `heads` is a multiple of `key_heads`. Only the last
            dimension need be contiguous, so transpose a cache that has its heads innermost.
        value_cache: Of the same shape.
        lengths: [batch], int32 or int64: the tokens in each cache. With None, all are full.
        page_table: [batch, pages of a sequence], int32 or int64.
        scale: The factor of the scores, by default 1 / sqrt(size).
        return_lse: Also return the log-sum-exp of each query's scores, in float32.

    Returns:
        A tensor of the shape of `query`, or that and the log-sum-exp.
    """
    query, key_cache, value_cache = operands(
        _NAME, query=query, key_cache=key_cache, value_cache=value_cache
    )
    check_rank(_NAME, "query", query, 4, 4)
    check_rank(_NAME, "key_cache", key_cache, 4, 4)
    if value_cache.shape != key_cache.shape:
        raise ValueError(
            f"{_NAME}: `value_cache` has shape {tuple(value_cache.shape)}, "
            f"but `key_cache` has {tuple(key_cache.shape)}"
        )
    arguments.check_head_size(_NAME, "query", query)
    arguments.check_agree(_NAME, "head size", 3, query=query, key_cache=key_cache)
    arguments.check_groups(_NAME, "key_cache", query.shape[1], key_cache.shape[1])
    capacity = key_cache.shape[2]
    if lengths is not None:
        arguments.check_integers(_NAME, "lengths", lengths, 1, query=query)
    if page_table is None:
        arguments.check_agree(_NAME, "batch size", 0, query=query, key_cache=key_cache)
    else:
        arguments.check_integers(_NAME, "page_table", page_table, 2, query=query)
        capacity *= page_table.shape[1]
        if lengths is None and key_cache.shape[0] == 0 and page_table.numel():
            raise ValueError(f"{_NAME}: `key_cache` has no page for `page_table` to name")
    if capacity > LONGEST or key_cache.shape[0] >= 2**31:
        raise ValueError(
            f"{_NAME}: `key_cache` may hold {LONGEST} tokens a sequence in under 2^31 pages, "
            f"not {capacity} in {key_cache.shape[0]}"
        )
    scale = arguments.check_scale(_NAME, scale)
    return_lse = arguments.check_flag(_NAME, "return_lse", return_lse)
    out, lse = DECODE(query, key_cache, value_cache, lengths, page_table, scale, return_lse)
    return (out, lse) if return_lse else out
