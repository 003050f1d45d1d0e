"""Contiguous copies with the dimensions in another order."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks, layout
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.kernels import kernel
from hpclab.ops.registry import Operator, needs_dispatcher, public

_SOURCE = "01_elementwise/kernels/transpose/final.cu"
_TILE = 64
_NARROWEST = 8  # a thinner matrix would leave a tile nearly empty


def copy_into(out: Tensor, source: Tensor) -> Tensor:
    """Copy between two tensors of one shape and dtype, whatever their strides."""
    order = layout.memory_order(out)
    sizes, (to, origin) = layout.merge_dimensions(
        [out.shape[dim] for dim in order],
        [[tensor.stride(dim) for dim in order] for tensor in (out, source)],
    )
    row = len(sizes) - 1  # the output is densest along `row`, and the input along `col`
    col = min(reversed(range(len(sizes))), key=lambda dim: origin[dim] or math.inf)
    if col == row or origin[row] == 0 or min(sizes[row], sizes[col]) < _NARROWEST:
        return CAST(source, out=out)

    order = [*(dim for dim in range(row) if dim != col), col, row]
    sizes, to, origin = ([values[dim] for dim in order] for values in (sizes, to, origin))
    *batch, cols, rows = sizes
    width = layout.PACK_BYTES // out.element_size()
    aligned = layout.is_packable(source, origin, -2, width) and layout.is_packable(
        out, to, -1, width
    )
    if not aligned or rows % width or cols % width:
        width = 1
    tiles = [*batch, layout.ceil_div(cols, _TILE), layout.ceil_div(rows, _TILE)]
    threads = 256 if width == 1 else _TILE * _TILE // (2 * width)  # two packs each
    transpose = kernel(_SOURCE, "transpose", out.dtype, width, _TILE, threads, len(tiles))
    tensors = source, layout.strides_struct(origin), out, layout.strides_struct(to)
    transpose(math.prod(tiles), threads, (*tensors, layout.shape_struct(tiles), rows, cols))
    return out


def _allocate(input: Tensor, dims: Sequence[int]) -> Tensor:
    return torch.empty([input.shape[dim] for dim in dims], dtype=input.dtype, device=input.device)


def _run(input: Tensor, dims: list[int]) -> Tensor:
    return copy_into(_allocate(input, dims), input.permute(dims))


def _save(ctx: Any, inputs: tuple[Tensor, list[int]], output: Tensor) -> None:
    ctx.inverse = [inputs[1].index(dim) for dim in range(output.dim())]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    return grad.permute(ctx.inverse), None  # a view: whoever reads it can take any strides


PERMUTE_COPY = Operator(
    "permute_copy(Tensor input, int[] dims) -> Tensor", _run, _allocate, _backward, _save
)


def _permute(operator: str, input: Tensor, dims: list[int], out: Tensor | None) -> Tensor:
    if out is None:
        return PERMUTE_COPY(input, dims)
    checks.check_out(operator, out, [input.shape[dim] for dim in dims], input.dtype, input.device)
    checks.check_no_gradient(operator, input, out)
    if checks.has_memory(out) and checks.overlaps(input, out):
        raise ValueError(f"{operator}: `out` overlaps `input`")
    if needs_dispatcher((input, out), has_out=True):
        return out.copy_(PERMUTE_COPY(input, dims))
    torch.autograd.graph.increment_version(out)
    return copy_into(out, input.permute(dims))


@public
def permute_copy(input: Tensor, dims: Sequence[int], *, out: Tensor | None = None) -> Tensor:
    """`input.permute(dims)` as a new contiguous tensor, as `torch.permute_copy`."""
    checks.check_tensor("permute_copy", "input", input)
    order = [checks.check_dim("permute_copy", "dims", dim, input.dim()) for dim in dims]
    if sorted(order) != list(range(input.dim())):
        raise ValueError(
            f"permute_copy: `dims` must name each of {input.dim()} dimensions once, not {dims}"
        )
    return _permute("permute_copy", input, order, out)


@public
def transpose_copy(input: Tensor, dim0: int, dim1: int, *, out: Tensor | None = None) -> Tensor:
    """`input.transpose(dim0, dim1)` as a new contiguous tensor, as `torch.transpose_copy`."""
    checks.check_tensor("transpose_copy", "input", input)
    dim0 = checks.check_dim("transpose_copy", "dim0", dim0, input.dim())
    dim1 = checks.check_dim("transpose_copy", "dim1", dim1, input.dim())
    swapped = {dim0: dim1, dim1: dim0}
    return _permute("transpose_copy", input, [swapped.get(d, d) for d in range(input.dim())], out)
