"""The launches of decoding: a few queries, whose time is that of reading the cache once."""

import functools
import struct
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hpclab.ops.attention.arguments import with_aligned_rows
from hpclab.ops.attention.problem import COMPILED_SIZES, heads, on_tensor_cores
from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import NULL, ceil_div, divisor_struct
from hpclab.runtime import Module, Target, target_of

SOURCE: str | Module = "05_attention/kernels/decode/final.cu"
_PARTIAL_BYTES = 24  # the struct `Partial`
_WARP = 32
_SATURATING = 0.7  # a wave that is less full than this cannot keep the memory busy
_FEW_TURNS, _MANY_TURNS = 2, 16  # of a warp


@dataclass(frozen=True)
class Plan:
    """A kernel, and how it cuts up the work."""

    padded_size: int
    cores: str
    queries: int  # of a block
    keys: int  # that a warp takes at a time


def choose(dtype: torch.dtype, size: int, queries: int, target: Target) -> Plan:
    """The kernel for a head size, and for the queries that share a key head."""
    padded = next(each for each in COMPILED_SIZES if each >= size)
    if on_tensor_cores(dtype, target):
        return Plan(padded, instance("decoding::TensorCores", dtype, padded), 8, 16)
    padded, queries = 128 if size <= 128 else 256, 1 if queries == 1 else 4
    cores = instance("decoding::CudaCores", dtype, padded, queries)
    return Plan(padded, cores, queries, 8 if padded == 128 else 4)


def share_out(plan: Plan, blocks: int, capacity: int, target: Target) -> tuple[int, int]:
    """The warps of a block, and the splits of each of `blocks`."""
    room = target.multiprocessors

    def with_warps(warps: int, room: int) -> tuple[int, int]:
        return warps, count_splits(blocks, ceil_div(capacity, warps * plan.keys), room)

    most = 8 if plan.padded_size <= 128 else 4  # whose results fit in shared memory
    warps, splits = with_warps(most, room)
    turns = ceil_div(capacity, splits * warps * plan.keys)
    if turns <= _FEW_TURNS and (splits > 1 or blocks > room):
        return with_warps(4, room)  # small blocks overlap each other's starts and ends
    two_fit = plan.padded_size <= 64 or warps == 4  # in a multiprocessor's registers
    return with_warps(warps, 2 * room) if two_fit and turns >= _MANY_TURNS else (warps, splits)


@functools.lru_cache(maxsize=1024)
def count_splits(blocks: int, turns: int, room: int) -> int:
    """Into how many to split each of `blocks`, whose warps would take `turns` over the keys.

    Blocks run in waves of `room`. Time is counted in the turns of a full wave.
    """

    def time(splits: int) -> float:
        full, rest = divmod(blocks * splits, room)
        last = max(rest / room, _SATURATING) if rest else 0
        starts = ceil_div(blocks * splits, room) + 0.5 * (splits > 1)
        return ceil_div(turns, splits) * (full + last) + starts

    return min(range(1, max(min(turns, room), 1) + 1), key=time)


def launch(tensors: tuple[Any, ...], scale: float) -> None:
    """Fill the contiguous `out` and `lse`, which may be None, as may `lengths` and `page_table`.

    The output has elements.
    """
    q, k, v, lengths, page_table, out, lse = tensors
    q, k, v = map(with_aligned_rows, (q, k, v))
    batch, query_heads, tokens, size = q.shape
    pages, key_heads, page_size, _ = k.shape
    group, target = query_heads // key_heads, target_of(q.device)
    capacity = page_size * (1 if page_table is None else page_table.shape[1])
    capacity = capacity if pages else 0
    plan = choose(q.dtype, size, group * tokens, target)
    blocks = batch * key_heads * ceil_div(group * tokens, plan.queries)
    warps, splits = share_out(plan, blocks, capacity, target)

    rows = batch * query_heads * tokens
    sums = normalisers = None
    if splits > 1:
        scratch = q.new_empty(splits * rows * (size + 2), dtype=torch.float32)
        sums, normalisers = scratch, scratch[splits * rows * size :]
    pointers = (NULL if each is None else each for each in (out, lse, sums, normalisers))
    output = *pointers, struct.pack("<q2i", rows, size, splits)
    cache = (
        *heads(k),
        *heads(v),
        *integers(lengths),
        *integers(page_table),
        divisor_struct(max(page_size, 1)),
        struct.pack("<2i", pages, capacity),
    )
    problem = struct.pack("<3i", key_heads, group, tokens), scale
    in_shared = warps * min(group * tokens, plan.queries) * plan.padded_size // 4
    template = q.dtype, plan.padded_size, plan.cores, page_table is not None
    kernel(SOURCE, "decoding::attend", *template)(
        blocks * splits,
        warps * _WARP,
        (heads(q), cache, output, problem),
        shared_mem=in_shared * _PARTIAL_BYTES,
        overlap=True,
    )
    if splits > 1:
        threads = _WARP * ceil_div(size, 16)
        kernel(SOURCE, "decoding::add_splits", q.dtype)(rows, threads, (output,), overlap=True)


def integers(tensor: Tensor | None) -> tuple[Any, ...]:
    """The struct `Integers`."""
    if tensor is None:
        return (bytes(32),)
    return tensor, struct.pack("<3q", tensor.stride(0), tensor.stride(-1), tensor.element_size())
