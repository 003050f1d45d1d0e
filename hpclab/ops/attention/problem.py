"""What every attention kernel is given. The structs mirror 05_attention/kernels/problem.cuh."""

import struct
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hpclab.ops.gemm.product import is_aligned
from hpclab.ops.layout import NULL
from hpclab.ops.seeds import keeping
from hpclab.runtime import Target

HEAD_SIZE_STEP = 8
LARGEST_HEAD_SIZE = 256
COMPILED_SIZES = (32, 64, 96, 128, 192, LARGEST_HEAD_SIZE)
LONGEST = 2**27  # rows of a sequence: 16 times a row's number must fit 32 bits

_CACHED_BYTES = 64 << 20  # a little more than L2 holds: balance is worth some misses
_FARTHEST_ROW = 16 << 32  # bytes: kernels count a row's stride in packs, in 32 bits
_MASK_KINDS = {torch.bool: 1, torch.float32: 2}  # any other has the queries' dtype
_MASK_LIKE_QUERIES = 3


@dataclass(frozen=True, slots=True)
class Packing:
    """Sequences that lie end to end along the rows of a batch of one. Any may be empty.

    Rows that belong to no sequence are not written, in any output or gradient.

    Attributes:
        query_offsets: [sequences + 1], int32 and contiguous. Sequence s has the rows from
            `query_offsets[s]` up to `query_offsets[s + 1]`. An assertion fails if they decrease,
            leave the tensor, or lie further apart than `longest_queries`.
        key_offsets: The same for keys and values.
        longest_queries: At least the length of every sequence of queries. It sizes the grid.
        longest_keys: The same for keys.
    """

    query_offsets: Tensor
    key_offsets: Tensor
    longest_queries: int
    longest_keys: int


@dataclass(frozen=True, slots=True)
class Problem:
    """`out = dropout(softmax(scale * q @ k.mT + mask)) @ v`, on one device.

    q, k, v and out share a dtype (float32, float16 or bfloat16), and each `has_aligned_rows`.
    Their other strides are free, and those of an input may be 0. Head sizes are multiples of 8 up
    to 256. There is at least one batch and one head, but there may be no queries or no keys.

    Query i stands at key `i`, or with `bottom_right` at key `i + keys - queries` of its own
    sequence. It sees the keys from `left` before that one to `right` after it: causal attention
    has `right=0`. A query that sees no key gives zeros, and a log-sum-exp of -inf.

    Attributes:
        q: [batch, heads, queries, size].
        k: [batch, key_heads, keys, size]. Head h reads key head `h // (heads // key_heads)`.
        v: [batch, key_heads, keys, value_size].
        out: [batch, heads, queries, value_size].
        lse: [batch, heads, queries], float32 with any strides: the natural log-sum-exp of each
            query's scaled and masked scores, before dropout. Only the forward pass takes None.
        left: At least 0, or None for no limit. So is `right`.
        mask: [batch, heads, queries, keys] with any strides, so expand it to broadcast. If it is
            boolean, True takes part. If it is float32 or of q's dtype, it is added.
        dropout: The probability that a weight is dropped, from 0 to 1.
        seed: With dropout, one int64 on the device. The same seed drops the same weights, whatever
            the dtype, the head size and the GPU. Draw it with `random_()`, which a CUDA graph
            replays with a new value.
        packing: With it the batch is 1, and there is no mask.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    out: Tensor
    lse: Tensor | None
    scale: float
    left: int | None = None
    right: int | None = None
    bottom_right: bool = False
    mask: Tensor | None = None
    dropout: float = 0.0
    seed: Tensor | None = None
    packing: Packing | None = None

    @property
    def sequences(self) -> int:
        return len(self.packing.query_offsets) - 1 if self.packing else len(self.q)

    @property
    def longest(self) -> tuple[int, int]:
        """The most queries and the most keys that a sequence may have."""
        queries, keys = self.q.shape[2], self.k.shape[2]
        if self.packing is None:
            return queries, keys
        return min(self.packing.longest_queries, queries), min(self.packing.longest_keys, keys)

    @property
    def padded_size(self) -> int:
        """The head size that kernels are compiled for."""
        size = max(self.q.shape[3], self.v.shape[3])
        return next(each for each in COMPILED_SIZES if each >= size)

    @property
    def has_extras(self) -> bool:
        """Whether a score needs more than a positive factor, which takes kernels of its own."""
        return self.mask is not None or self.dropout > 0 or not 1e-30 < self.scale < 1e30

    def struct(self) -> tuple[Any, ...]:
        """The struct `Problem`."""
        tensors = [*map(heads, (self.q, self.k, self.v, self.out, self.lse))]
        packing = self.packing
        offsets = (packing.query_offsets, packing.key_offsets) if packing else (NULL, NULL)
        _, head_count, queries, size = self.q.shape
        _, key_heads, keys, value_size = self.v.shape
        window = [
            2 * LONGEST if x is None else min(x, 2 * LONGEST) for x in (self.left, self.right)
        ]
        sizes = (
            self.sequences,
            head_count,
            key_heads,
            queries,
            keys,
            *self.longest,
            size,
            value_size,
        )
        return (
            *(piece for tensor in tensors for piece in tensor),
            *offsets,
            *self._mask_struct(),
            *self._dropout_struct(),
            struct.pack("<12i", *sizes, *window, self.bottom_right),
            float(self.scale),
            bytes(4),
        )

    def _mask_struct(self) -> tuple[Any, ...]:
        kind = 0 if self.mask is None else _MASK_KINDS.get(self.mask.dtype, _MASK_LIKE_QUERIES)
        return *scores(self.mask), struct.pack("<q", kind)

    def _dropout_struct(self) -> tuple[Any, ...]:
        threshold, boost = keeping(self.dropout)
        return self.seed if self.dropout > 0 else NULL, struct.pack("<If", threshold, boost)


@dataclass(frozen=True, slots=True)
class Gradients:
    """Those of a `Problem`'s tensors, with their shapes and dtypes. `out` and `lse` are given.

    out, q, k and v each `has_aligned_rows`. The gradients of k and v are summed over a group.

    Attributes:
        lse: With any strides, or None if the log-sum-exp was not used.
        mask: [batch, heads, queries, keys], always float32, and zeroed: the kernels add to it.
            Where it is expanded they sum with atomics, in no fixed order. For the same bits each
            time, pass a whole one and sum it afterwards.
    """

    out: Tensor
    q: Tensor
    k: Tensor
    v: Tensor
    lse: Tensor | None = None
    mask: Tensor | None = None

    def struct(self) -> tuple[Any, ...]:
        """The struct `Gradients`."""
        tensors = map(heads, (self.out, self.q, self.k, self.v, self.lse))
        return *(piece for tensor in tensors for piece in tensor), *scores(self.mask)


def on_tensor_cores(dtype: torch.dtype, target: Target) -> bool:
    """`ON_TENSOR_CORES` of products.cuh."""
    return dtype == torch.float16 or (dtype == torch.bfloat16 and target.version >= 80)


def heads_together(bytes_a_head: int, count: int) -> int:
    """How many of `count` heads take turns in `Place`, if a block streams so much of its own."""
    return max(1, min(_CACHED_BYTES // max(bytes_a_head, 1), count))


def has_aligned_rows(tensor: Tensor) -> bool:
    """Whether each row is contiguous and starts on a multiple of 16 bytes, near the last."""
    near = tensor.shape[-2] < 2 or tensor.stride(-2) * tensor.element_size() < _FARTHEST_ROW
    return near and is_aligned(tensor, tensor.dim() - 1)


def heads(tensor: Tensor | None) -> tuple[Any, ...]:
    """The struct `Heads`: an address, and the strides of batches, heads and rows."""
    if tensor is None:
        return (bytes(32),)
    return tensor, struct.pack("<3q", *tensor.stride()[:3])


def scores(tensor: Tensor | None) -> tuple[Any, ...]:
    """The struct `Scores`: an address, and the strides of batches, heads, queries and keys."""
    if tensor is None:
        return (bytes(40),)
    return tensor, struct.pack("<4q", *tensor.stride())
