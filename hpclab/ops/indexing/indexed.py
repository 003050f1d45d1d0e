"""Launch the kernels that reach a tensor through indices: gather, and scatter-add."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import layout
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.elementwise.permute import copy_into
from hpclab.ops.indexing.groups import sum_groups
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import ceil_div

INDICES = (torch.int64, torch.int32)
_GATHER = "01_elementwise/kernels/gather/gather.cu"
_SCATTER = "02_reduction/kernels/scatter/atomic.cu"
_THREADS = 256
_LOADS = (4, 2)  # that a thread has in flight: of single elements, and of packs


def _merged(
    tensor: Tensor, dim: int, index: Tensor, *others: Tensor
) -> tuple[list[int], list[list[int]]]:
    """The index's dimensions, and the strides of it, of `tensor` but for `dim`, and of `others`."""
    across = [0 if each == dim else step for each, step in enumerate(tensor.stride())]
    strides = [index.stride(), across, *(other.stride() for other in others)]
    sizes, merged = layout.merge_dimensions(index.shape, strides)
    if len(sizes) == 1:  # so that these share the kernel of a matrix
        return [1, *sizes], [[0, *steps] for steps in merged]
    return sizes, merged


def _struct(index: Tensor, strides: Sequence[Sequence[int]], step: int, size: int) -> Any:
    """The struct `Indexed`."""
    return index, layout.strides_struct([*strides[0], *strides[1], step, size])


def gather_into(out: Tensor, input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`out` is contiguous. The three have the same number of dimensions, which is not 0."""
    if out.numel() == 0:
        return out
    sizes, (of_index, of_input) = _merged(input, dim, index)
    step, width = input.stride(dim), layout.PACK_BYTES // input.itemsize
    one_index_a_row = of_index[-1] == 0 and sizes[-1] % width == 0
    if one_index_a_row and layout.is_packable(input, [step, *of_input], -1, width):
        sizes[-1], step = sizes[-1] // width, step // width
        of_input = [*(each // width for each in of_input[:-1]), 1]
    else:
        width = 1
    count, loads = math.prod(sizes), _LOADS[width > 1]
    template = width * input.itemsize, index.dtype, len(sizes), _THREADS, loads
    source = _struct(index, (of_index, of_input), step, input.shape[dim])
    args = out, input, count, layout.shape_struct(sizes), source
    kernel(_GATHER, "gather", *template)(ceil_div(count, _THREADS * loads), _THREADS, args)
    return out


def scatter_add_into(out: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`out` is contiguous, and `src` has the index's shape. Otherwise as `gather_into`."""
    count = index.numel()
    if count == 0:
        return copy_into(out, input)
    sizes, strides = _merged(out, dim, index, src)
    to = _struct(index, strides, out.stride(dim), out.shape[dim])
    grid, where = ceil_div(count, _THREADS), (count, layout.shape_struct(sizes), to)
    if torch.are_deterministic_algorithms_enabled():
        places = index.new_empty(count, dtype=torch.int64)
        kernel(_SCATTER, "destinations", index.dtype, len(sizes))(grid, _THREADS, (places, *where))
        sum_groups(copy_into(out, input).view(-1, 1), places, src.reshape(-1, 1), onto=True)
        return out
    sums = out if out.dtype is torch.float32 else torch.empty_like(out, dtype=torch.float32)
    CAST(input, out=sums, dtype=torch.float32)
    add = kernel(_SCATTER, "scatter_add", src.dtype, index.dtype, len(sizes))
    add(grid, _THREADS, (sums, *where, src, layout.strides_struct(strides[2])))
    return out if sums is out else CAST(sums, out=out, dtype=out.dtype)
