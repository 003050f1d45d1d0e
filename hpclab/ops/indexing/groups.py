"""Sort integer keys, and sum the rows that share one. The host never reads a key."""

import struct
from typing import NamedTuple

import torch
from torch import Tensor

from hpclab.ops import layout
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div

_SORT = "02_reduction/kernels/sort/radix.cu"
_GROUPS = "02_reduction/kernels/scatter/groups.cu"
_DIGIT_BITS = 9  # two passes sort a vocabulary of 262,144
_WARP = 32
_THREADS = 256
_SHORTEST_TILE = 128
_MOST_TILES = 2048
_RUN = 32


class Groups(NamedTuple):
    """Keys in rising order, where each stood before, and where the run of each value ends."""

    keys: Tensor
    origins: Tensor
    ends: Tensor


def group(keys: Tensor, limit: int, dtype: torch.dtype = torch.int64) -> Groups:
    """Sort keys from 0 to `limit` - 1. Equal ones keep their order. `dtype` is that of the ends."""
    keys, count = keys.contiguous(), keys.numel()
    span = max(ceil_div(count, _MOST_TILES * _WARP) * _WARP, _SHORTEST_TILE)
    tiles, digits = ceil_div(count, span), 1 << _DIGIT_BITS
    counts = keys.new_empty((digits, tiles), dtype=torch.int64)
    totals, origins = counts.new_empty(digits), None
    for shift in range(0, max((limit - 1).bit_length(), 1), _DIGIT_BITS):
        this_pass = keys, struct.pack("<4q", count, span, limit, shift)
        moved = counts.new_empty(count), counts.new_empty(count)
        kernel(_SORT, "count", keys.dtype)(tiles, _WARP, (this_pass, counts))
        kernel(_SORT, "scan")(digits if tiles else 0, _WARP, (counts, tiles, totals))
        place = kernel(_SORT, "place", keys.dtype)
        place(tiles, _WARP, (this_pass, origins, counts, totals, *moved))
        keys, origins = moved
    assert origins is not None
    ends = keys.new_empty(limit, dtype=dtype)
    find_ends = kernel(_SORT, "find_ends", dtype)
    find_ends(ceil_div(limit, _THREADS), _THREADS, (keys, count, ends, limit))
    return Groups(keys, origins, ends)


def pack_width(rows: Tensor) -> int:
    """The elements in 16 bytes, if a matrix's rows are whole and aligned packs of those, or 1."""
    width = layout.PACK_BYTES // rows.itemsize
    whole = rows.shape[1] % width == 0
    return width if whole and layout.is_packable(rows, rows.stride(), -1, width) else 1


def sum_groups(
    out: Tensor, keys: Tensor, rows: Tensor, skipped: int = -1, onto: bool = False
) -> Tensor:
    """Write the sum of the `rows` whose key is k to row k of a contiguous `out`, or add it `onto`.

    The rows whose key is `skipped` are left out. The sums are float32, and in a fixed order.
    """
    if out.numel() == 0:
        return out
    groups, columns, width = group(keys, len(out)), out.shape[1], pack_width(rows)
    packs, runs = columns // width, len(rows) // _RUN
    strides, shape = layout.strides_struct(rows.stride()), layout.shape_struct([1, packs])
    fields = rows, strides, groups.origins, shape
    partials = out.new_empty((runs, columns), dtype=torch.float32)
    for name, count, (first, *rest) in (
        ("sum_runs", runs * packs, (groups.keys, partials)),
        ("sum_groups", len(out) * packs, (groups.ends, partials, skipped, onto, out)),
    ):
        add = kernel(_GROUPS, name, rows.dtype, width)
        add(ceil_div(count, _THREADS), _THREADS, (fields, first, count, *rest))
    return out
