"""Plan and launch the kernels of `quantize/final.cu`, which give a team each piece of a row."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hpclab.ops import layout
from hpclab.ops.elementwise.permute import copy_into
from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import NULL, PACK_BYTES, ceil_div, power_of_two
from hpclab.ops.quantization.schemes import ROW, STORED_AS, TENSOR
from hpclab.ops.reduction.row_norm import Holding

_USUAL_PACKS = 4
_MOST_PACKS = 8  # of all inputs together
_LARGEST_TEAM = 1024
_PIECE_TEAM = 256  # for a group that is cut into pieces


class Source(NamedTuple):
    """Where the values come from: a struct of `Rows`, one for each input, and its file."""

    file: str
    name: str


PLAIN = Source("06_quantization/kernels/quantize/final.cu", "Rows")


class Cuts(NamedTuple):
    """A matrix's rows, groups and pieces, and how a team holds a piece."""

    rows: int
    width: int
    by: int
    pack: int
    holding: Holding

    @property
    def group_length(self) -> int:
        return _group_length(self.width, self.by)

    @property
    def piece_length(self) -> int:
        return self.pack * math.prod(self.holding)

    @property
    def counts(self) -> tuple[int, int, int]:
        groups = 1 if self.by in (TENSOR, ROW) else ceil_div(self.width, self.by)
        return self.rows, groups, max(ceil_div(self.group_length, self.piece_length), 1)

    @property
    def pieces(self) -> int:
        return math.prod(self.counts)

    @property
    def template(self) -> tuple[int, int, int]:
        return self.pack, *self.holding

    @property
    def launch(self) -> tuple[int, int]:
        return self.holding.blocks(self.pieces), self.holding.block

    def struct(self) -> bytes:
        lengths = self.width, self.group_length, self.piece_length
        fields = struct.pack("<5q", self.pieces, *lengths, self.by != TENSOR)
        return layout.shape_struct(self.counts) + fields


def _group_length(width: int, by: int) -> int:
    return width if by in (TENSOR, ROW) else min(by, width)


def dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous() else _copy(tensor)


def _copy(tensor: Tensor) -> Tensor:
    return copy_into(tensor.new_empty(tensor.shape), tensor)


def as_matrices(tensors: Sequence[Tensor], by: int, least_pack: int = 1) -> list[Tensor]:
    """Tensors of one shape as matrices with contiguous rows: views if they can be, else copies."""
    shape = tensors[0].shape or (1,)
    rows, width = math.prod(shape[:-1]), shape[-1]

    def matrix(tensor: Tensor) -> Tensor:
        sizes, (strides,) = layout.merge_dimensions(shape[:-1], [tensor.stride()[:-1]])
        stride = strides[0] if rows > 1 else width
        if tensor.numel() and len(sizes) == 1 and (width == 1 or tensor.stride(-1) == 1):
            view = tensor.as_strided((rows, width), (stride, 1))
            if layout.is_packable(view, view.stride(), 1, least_pack):
                return view
        return (_copy(tensor) if tensor.numel() else tensor).reshape(rows, width)

    matrices = [matrix(tensor) for tensor in tensors]
    if by == TENSOR and all(each.is_contiguous() for each in matrices):
        return [each.view(1, rows * width) for each in matrices]
    return matrices


def widest_pack(matrices: Sequence[Tensor], by: int, itemsize: int, per_item: int = 1) -> int:
    """The most values that one instruction can move. An item of a matrix holds `per_item`."""
    width = matrices[0].shape[1] * per_item
    pack = math.gcd(PACK_BYTES // itemsize, width, _group_length(width, by))
    for matrix in matrices:
        start = matrix.data_ptr() // matrix.element_size()
        pack = math.gcd(pack, start * per_item, matrix.stride(0) * per_item)
    return pack


def cut(rows: int, width: int, by: int, pack: int, inputs: int = 1, whole: bool = True) -> Cuts:
    """With `whole`, a second read is at stake, so a group gets a large team if it then fits."""
    packs = max(_group_length(width, by) // pack, 1)
    usual, most = _USUAL_PACKS // inputs, _MOST_PACKS // inputs
    if pack < 4:
        usual, most = 2 * usual, 2 * most
    if packs > (_LARGEST_TEAM * most if whole else _PIECE_TEAM * usual):
        return Cuts(rows, width, by, pack, Holding(_PIECE_TEAM, usual))
    team = max(power_of_two(ceil_div(packs, usual)), min(power_of_two(packs), 8))
    if team > _PIECE_TEAM:
        team = max(_PIECE_TEAM, power_of_two(ceil_div(packs, most)))
    return Cuts(rows, width, by, pack, Holding(team, ceil_div(packs, team)))


def rows_struct(*matrices: Tensor) -> tuple[Any, ...]:
    return tuple(field for each in matrices for field in (each, struct.pack("<q", each.stride(0))))


def scales_struct(scale: Tensor, zero_point: Tensor | None) -> tuple[Any, ...]:
    """The zero points must be contiguous."""
    return dense(scale), NULL if zero_point is None else zero_point


def encode(
    source: Source,
    inputs: Sequence[Tensor],
    values: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    by: int,
    given: bool = False,
) -> None:
    """Fill `values`, and the scales and zero points unless they are `given`."""
    if (values if given else scale).numel() == 0:
        return
    format, symmetric = STORED_AS[values.dtype], zero_point is None
    matrices = as_matrices(inputs, by, format.per_byte)
    rows, width = matrices[0].shape
    pack = widest_pack(matrices, by, inputs[0].element_size()) if width else format.per_byte
    cuts = cut(rows, width, by, pack, len(inputs), whole=not given and (by != TENSOR or rows == 1))
    name = instance(source.name, inputs[0].dtype)
    read, scales = (rows_struct(*matrices), cuts.struct()), scales_struct(scale, zero_point)

    if not given and cuts.pieces == scale.numel():
        template = name, format.name, scale.dtype, symmetric, *cuts.template
        kernel(source.file, "quantize", *template)(*cuts.launch, (*read, values, scales))
        return
    if not given:
        ranges = scale.new_empty((cuts.pieces, 2 - symmetric), dtype=torch.float32)
        measure = kernel(source.file, "measure", name, symmetric, *cuts.template)
        measure(*cuts.launch, (*read, ranges))
        count = cuts.pieces // scale.numel()
        threads = 32 if count <= 256 else 1024
        fit = kernel(PLAIN.file, "fit", format.name, scale.dtype, symmetric, threads)
        fit(scale.numel(), threads, (ranges, count, scales), overlap=True)
    apply = kernel(source.file, "apply", name, format.name, scale.dtype, *cuts.template)
    apply(*cuts.launch, (*read, values, scales), overlap=not given)
