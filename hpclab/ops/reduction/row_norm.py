"""The launches behind LayerNorm and RMSNorm: how rows are shared out, forward and backward."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.elementwise.permute import copy_into
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import NULL, PACK_BYTES, ceil_div, power_of_two
from hpclab.ops.reduction import clusters
from hpclab.ops.reduction.norm_arguments import gradient_like, widest_pack
from hpclab.ops.reduction.sum import sum_to
from hpclab.runtime import target_of

_FORWARD = "02_reduction/kernels/norm/final.cu"
_SLICED = "02_reduction/kernels/norm/sliced.cu"
_BACKWARD = "02_reduction/kernels/norm_backward/final.cu"
_FORWARD_IN_CLUSTER = "07_cuda13/kernels/cluster/norm.cu"
_BACKWARD_IN_CLUSTER = "07_cuda13/kernels/cluster/norm_backward.cu"

_SLICE_THREADS = 256
_MAX_SLICES = 1024  # of one row: each of its blocks merges them all
_ROWS_A_PART = 8  # at least, so that the float32 partial sums are smaller than the input


class Holding(NamedTuple):
    """`team` threads hold a row in registers, `packs` packs each."""

    team: int
    packs: int

    @property
    def block(self) -> int:
        return self.team if self.team > 32 else 128

    def blocks(self, teams: int) -> int:
        return ceil_div(teams, self.block // self.team)


def _holding(packs: int, usual: int, most: int, largest_team: int) -> Holding | None:
    """Teams whose threads hold about `usual` packs, or None if they would need over `most`."""
    team = max(power_of_two(ceil_div(packs, usual)), min(power_of_two(packs), 4))
    team = min(team, largest_team)
    return Holding(team, ceil_div(packs, team)) if packs <= team * most else None


@functools.lru_cache(maxsize=1024)
def forward_holding(width: int, pack: int) -> Holding | None:
    if pack >= 4:
        return _holding(width // pack, 4, 8, 512)
    return _holding(width // pack, 16 // pack, 16, 1024)


@functools.lru_cache(maxsize=1024)
def backward_holding(width: int, pack: int) -> Holding | None:
    return _holding(width // pack, _backward_packs(pack), _backward_packs(pack), 512)


def _backward_packs(pack: int) -> int:
    return min(16 // pack, 8)  # a thread also holds the next row, and a sum for each column


def resident_blocks(holding: Holding) -> int:
    """Of the backward kernel, on one SM. This leaves each thread 128 registers."""
    return 512 // holding.block


def _slices(rows: int, width: int, pack: int, device: torch.device) -> tuple[int, int]:
    """A slice's length, and how many make a row: enough for several waves of blocks."""
    turn = _SLICE_THREADS * pack * (2 if pack >= 4 else 8)
    wanted = min(ceil_div(64 * target_of(device).multiprocessors, rows), _MAX_SLICES)
    length = ceil_div(width, wanted * turn) * turn
    return length, ceil_div(width, length)


def _dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous() else copy_into(tensor.new_empty(tensor.shape), tensor)


def _matrix(input: Tensor, dims: int) -> tuple[int, int]:
    return math.prod(input.shape[:-dims]), math.prod(input.shape[-dims:])


def allocate(input: Tensor, dims: int, center: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The result, and the statistics: each row's 1 / deviation and, if centred, its mean."""
    statistics = input.new_empty((1 + center, _matrix(input, dims)[0]), dtype=torch.float32)
    return input.new_empty(input.shape, dtype=dtype), statistics


def forward(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    dims: int,
    eps: float,
    center: bool,
    dtype: torch.dtype,
    residual: Tensor | None = None,
    total: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Normalize the last `dims` dimensions. With `residual`, write the sum to `total` first."""
    y, statistics = allocate(input, dims, center, dtype)
    rows, width = _matrix(input, dims)
    if rows * width == 0:
        return y, statistics.zero_()
    if weight is not None and bias is not None and weight.dtype != bias.dtype:
        weight, bias = CAST(weight, dtype=torch.float32), CAST(bias, dtype=torch.float32)
    x = _dense(input)
    residual, weight, bias = (t if t is None else _dense(t) for t in (residual, weight, bias))
    held = x if total is None else total
    vector = next(tensor for tensor in (weight, bias, x) if tensor is not None)
    sources = x.dtype, (x if residual is None else residual).dtype, held.dtype
    pack = widest_pack(width, x, residual, total, weight, bias, y)
    options = pack, center, residual is not None
    template = *sources, vector.dtype, dtype, *options
    tensors = x, residual, weight, bias, y, total, statistics

    if cluster := clusters.to_normalize(target_of(x.device), rows, width // pack, *options):
        whole = kernel(_FORWARD_IN_CLUSTER, "row_norm_in_cluster", *template, *cluster)
        sizes = rows, width, cluster.length(width, pack)
        whole(rows * cluster.blocks, cluster.team, (*tensors, *sizes, eps))
        return y, statistics

    if holding := forward_holding(width, pack):
        whole = kernel(_FORWARD, "row_norm", *template, *holding)
        whole(holding.blocks(rows), holding.block, (*tensors, rows, width, eps))
        return y, statistics

    length, slices = _slices(rows, width, pack, x.device)
    moments = x.new_empty((rows, slices, 3), dtype=torch.float32)
    measure = kernel(_SLICED, "measure_slices", *sources, *options)
    measure(rows * slices, _SLICE_THREADS, (x, residual, total, moments, width, length, slices))
    normalize = kernel(_SLICED, "normalize_slices", held.dtype, vector.dtype, dtype, pack, center)
    operands = held, moments, weight, bias, y, statistics
    normalize(rows * slices, _SLICE_THREADS, (*operands, rows, width, length, slices, eps))
    return y, statistics


def allocate_gradients(
    grad: Tensor,
    grad_sum: Tensor | None,
    input: Tensor,
    weight: Tensor | None,
    statistics: Tensor,
    dims: int,
    input_dtype: torch.dtype | None,
    weight_dtype: torch.dtype | None,
    bias_dtype: torch.dtype | None,
) -> tuple[Tensor, ...]:
    vectors = [gradient_like(input, input.shape[-dims:], d) for d in (weight_dtype, bias_dtype)]
    return gradient_like(input, input.shape, input_dtype), *vectors


def backward(
    grad: Tensor,
    grad_sum: Tensor | None,
    input: Tensor,
    weight: Tensor | None,
    statistics: Tensor,
    dims: int,
    input_dtype: torch.dtype | None,
    weight_dtype: torch.dtype | None,
    bias_dtype: torch.dtype | None,
) -> tuple[Tensor, ...]:
    """The gradients of the input, the weight and the bias: those whose dtype is given."""
    rows, width = _matrix(input, dims)
    shape, dtypes = input.shape[-dims:], (weight_dtype, bias_dtype)
    grad_input = gradient_like(input, input.shape, input_dtype)
    if rows * width == 0:
        return grad_input, *(gradient_like(input, shape, dtype).zero_() for dtype in dtypes)
    grad, x, statistics = _dense(grad), _dense(input), _dense(statistics)
    grad_sum, weight = (t if t is None else _dense(t) for t in (grad_sum, weight))
    vector_dtype = (bias_dtype or x.dtype) if weight is None else weight.dtype
    pack = min(widest_pack(width, grad, grad_sum, x, weight), PACK_BYTES // vector_dtype.itemsize)
    template = x.dtype, vector_dtype, grad.dtype, pack, len(statistics) == 2

    target = target_of(x.device)
    whole, cluster = backward_holding(width, pack), None
    if input_dtype:  # or the rows need no sums, and are read once as it is
        cluster = clusters.to_differentiate(target, rows, width // pack, _backward_packs(pack))
    holding = whole or Holding(_SLICE_THREADS, 8 // pack)
    row_sums = None
    if not whole and not cluster and input_dtype:
        length, slices = _slices(rows, width, pack, x.device)
        sums = x.new_empty((rows, slices, 2), dtype=torch.float32)
        args = grad, x, weight, statistics, sums, rows, width, length, slices
        kernel(_BACKWARD, "sum_slices", *template)(rows * slices, _SLICE_THREADS, args)
        row_sums = sum_to(sums, (rows, 1, 2), torch.float32) if slices > 1 else sums

    tiles = ceil_div(width, holding.team * holding.packs * pack)
    resident = resident_blocks(holding) if whole else 3
    teams = resident * target.multiprocessors * (holding.block // holding.team)
    parts = teams if whole else ceil_div(8 * teams, tiles)
    if cluster:
        parts = clusters.resident(target, cluster)
    parts = max(min(parts, rows // _ROWS_A_PART if any(dtypes) else rows), 1)

    # A lone team's sums are the gradient already. Otherwise each team leaves a row of them.
    results = []
    columns: list[tuple[Tensor | bytes, Tensor | bytes]] = []
    for dtype in dtypes:
        if dtype is None or (parts == 1 and dtype == vector_dtype):
            results.append(gradient_like(x, shape, dtype))
            columns.append((NULL, results[-1] if dtype else NULL))
        else:
            results.append(x.new_empty((parts, *shape), dtype=torch.float32))
            columns.append((results[-1], NULL))
    add, read = grad_sum is not None, (grad, grad_sum, x, weight, statistics)
    if cluster:
        sizes = rows, width, cluster.length(width, pack), parts
        kernel(_BACKWARD_IN_CLUSTER, "row_norm_backward_in_cluster", *template, add, *cluster)(
            parts * cluster.blocks, cluster.team, (*read, grad_input, *columns, *sizes)
        )
    else:
        tensors = *read, row_sums, grad_input if input_dtype else None
        kernel(_BACKWARD, "row_norm_backward", *template, add, not whole, *holding, resident)(
            tiles * holding.blocks(parts), holding.block, (*tensors, *columns, rows, width, parts)
        )
    return grad_input, *(
        sum_to(result, shape, dtype) if dtype and result.dim() > dims else result
        for result, dtype in zip(results, dtypes, strict=True)
    )
