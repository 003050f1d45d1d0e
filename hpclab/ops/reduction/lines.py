"""Plan and launch the kernels of `softmax/lines.cuh`, which work along one dimension."""

import functools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hpclab.ops import layout
from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import NULL, ceil_div, power_of_two
from hpclab.ops.reduction import clusters
from hpclab.runtime import target_of
from hpclab.runtime.targets import Target

_IN_CLUSTER = "07_cuda13/kernels/cluster/final.cu"
_THREADS = 256
_SMALL_BLOCK = 128
_WARP = 32
_MAX_TEAM = 1024
_MAX_PACKS = 8  # of all inputs together: 32 of a thread's 64 registers
_MAX_SINGLES = 16  # likewise, where elements are held one to a register
_FEWEST_PACKS = 2  # a shorter row with loose ends goes an element at a time


class Op(NamedTuple):
    """What the kernels compute: a C++ type of `source`, its fields, and the size of its `State`."""

    source: str
    name: str
    state_floats: int
    fields: Any = b"\0"  # an empty struct takes one byte
    cluster_source: str = _IN_CLUSTER  # has the type too, and the kernels for a cluster


class _Traits(NamedTuple):
    """All that a plan needs to know of a tensor."""

    dtype: torch.dtype
    strides: tuple[int, ...]
    phase: int  # of its first element within 16 bytes, in elements


@dataclass(frozen=True)
class Cut:
    """How lines are shared out: `team` threads to a segment, with up to `packs` packs each."""

    team: int
    lines: int  # in a block
    packs: int
    segments: int = 1
    cluster: bool = False  # a line's blocks make one, and join their summaries themselves

    @property
    def summaries(self) -> int:
        """How many a line has after one kernel."""
        return 1 if self.cluster else self.segments


@dataclass(frozen=True)
class _Plan:
    cut: Cut
    lines: int
    blocks: int
    share: str  # the C++ type
    heading: bytes  # the fields of a Job before its operands
    operands: Sequence[bytes]  # those of each Operand after its pointer

    def job(self, inputs: Sequence[Tensor], out: Tensor | None) -> tuple[Any, ...]:
        pieces: list[Any] = [self.heading]
        for pointer, rest in zip(
            [*inputs, NULL if out is None else out], self.operands, strict=True
        ):
            pieces += pointer, rest
        return tuple(pieces)


def transform(op: Op, inputs: Sequence[Tensor], out: Tensor, dim: int) -> None:
    """Sum up each line of `inputs` and write the same line of `out`, in one read if it fits."""
    plan = _plan_for(inputs, out, dim, whole=True)
    if plan.cut.summaries > 1:
        return rewrite(op, inputs, summarise(op, inputs, dim), out, dim)
    return _launch("whole_lines", op, plan, plan.job(inputs, out))


def summarise(op: Op, inputs: Sequence[Tensor], dim: int) -> Tensor:
    """The state of each line, as a row of floats."""
    plan = _plan_for(inputs, None, dim)
    lines, segments = plan.lines, plan.cut.summaries
    parts = inputs[0].new_empty((lines * segments, op.state_floats), dtype=torch.float32)
    _launch("summarise", op, plan, plan.job(inputs, None), parts)
    if segments == 1:
        return parts
    states = parts.new_empty((lines, op.state_floats))
    team = 8 if segments <= 64 else _THREADS
    merge = kernel(op.source, "merge", op.name, instance("Team", team, _THREADS // team, False))
    merge(ceil_div(lines * team, _THREADS), _THREADS, (parts, states, lines, segments))
    return states


def rewrite(op: Op, inputs: Sequence[Tensor], states: Tensor, out: Tensor, dim: int) -> None:
    """Write each line of `out`, given its state."""
    plan = _plan_for(inputs, out, dim)
    _launch("rewrite", op, plan, plan.job(inputs, out), states)


def describe(tensor: Tensor, dim: int) -> tuple[int, bytes, tuple[Any, ...]]:
    """The rank, the `Shape` and the `Operand` by which a kernel finds a tensor's lines."""
    sizes, (strides,) = _between_lines(tensor.shape, [tensor.stride()], dim)
    rest = layout.strides_struct([*strides, tensor.stride(dim)])
    return len(sizes), layout.shape_struct(sizes), (tensor, rest)


def _launch(name: str, op: Op, plan: _Plan, *args: Any) -> None:
    if plan.cut.cluster:
        template = op.name, plan.share, plan.cut.segments
        chosen = kernel(op.cluster_source, f"{name}_in_cluster", *template)
    else:
        chosen = kernel(op.source, name, op.name, plan.share)
    chosen(plan.blocks, plan.cut.team * plan.cut.lines, (op.fields, *args))


def _plan_for(inputs: Sequence[Tensor], out: Tensor | None, dim: int, whole: bool = False) -> _Plan:
    def traits(tensor: Tensor) -> _Traits:
        phase = tensor.data_ptr() % layout.PACK_BYTES // tensor.element_size()
        return _Traits(tensor.dtype, tensor.stride(), phase)

    first = inputs[0]
    target = target_of(first.device)
    written = None if out is None else traits(out)
    return _plan(first.shape, dim, tuple(map(traits, inputs)), written, whole, target)


@functools.lru_cache(maxsize=4096)
def _plan(
    shape: torch.Size,
    dim: int,
    inputs: tuple[_Traits, ...],
    out: _Traits | None,
    whole: bool,
    target: Target,
) -> _Plan:
    tensors = [*inputs, out or inputs[-1]]
    lead, width = tensors[-1], shape[dim]  # the threads follow the lead's order in memory
    sizes, strides = _between_lines(shape, [each.strides for each in tensors], dim)
    steps = [each.strides[dim] for each in tensors]
    lines = math.prod(sizes)
    across = sizes[-1] > 1 and (width == 1 or 0 < strides[-1][-1] < steps[-1])

    pack = layout.PACK_BYTES // max(each.dtype.itemsize for each in tensors)
    phases = [[n % pack for n in (t.phase, *s)] for t, s in zip(tensors, strides, strict=True)]
    packed = all(step == 1 for step in steps) and all(each == phases[-1] for each in phases)
    ragged = width % pack > 0 or any(phases[-1])
    if across or steps[-1] != 1 or (ragged and width < _FEWEST_PACKS * pack) or not (packed or out):
        pack, packed, ragged = 1, False, False

    most = (_MAX_PACKS if pack > 1 else _MAX_SINGLES) // len(inputs)
    if across:
        cut = _cut_across(width, lines, most)
    else:
        cut = _cut_along(width // pack, lines, most, ragged, whole, target.multiprocessors)
    segment_width = width if cut.segments == 1 else cut.team * cut.packs * pack
    cut = replace(cut, segments=ceil_div(width, segment_width) if width else 1)
    if not across and (whole or not out):
        choose = clusters.to_rewrite if whole else clusters.to_summarise
        if cluster := choose(target, lines, ceil_div(width, pack), most):
            cut = Cut(cluster.team, 1, cluster.packs, cluster.blocks, cluster=True)
            segment_width = cluster.length(width, pack)
    loose = ceil_div(2 * (pack - 1), cut.team) if ragged else 0

    grid = [ceil_div(lines, cut.lines), cut.segments]
    job = instance("Job", inputs[0].dtype, len(inputs), lead.dtype, len(sizes))
    team = instance("Team", cut.team, cut.lines, across)
    return _Plan(
        cut,
        lines,
        math.prod(grid),
        instance("Share", job, team, pack, cut.packs, loose, packed),
        struct.pack("<4q", lines, width, cut.segments, segment_width)
        + layout.shape_struct([*(grid[::-1] if across else grid), *sizes]),
        [layout.strides_struct([*s, step]) for s, step in zip(strides, steps, strict=True)],
    )


def _cut_along(packs: int, lines: int, most: int, ragged: bool, whole: bool, sms: int) -> Cut:
    """For lines of `packs` packs, of which a thread can hold `most`.

    With `whole`, a second read is at stake, so a line gets a larger block if it then fits in one.
    """
    few = 2 * lines < sms
    largest = _MAX_TEAM if whole and not few else _THREADS
    if packs > largest * most:
        each = 2 if lines * packs < 4 * sms * _SMALL_BLOCK * most else most
        return Cut(_SMALL_BLOCK, 1, each, ceil_div(packs, _SMALL_BLOCK * each))
    team = power_of_two(ceil_div(packs, 2 if packs <= 2 * _WARP else 4))
    if ragged:  # or each thread would have a long queue of loose elements
        team = max(team, 8 if packs >= 8 else 4)
    if team > _THREADS:
        team = max(_THREADS, power_of_two(ceil_div(packs, most)))
    return Cut(team, _SMALL_BLOCK // team if team <= _WARP else 1, max(ceil_div(packs, team), 1))


def _cut_across(width: int, lines: int, most: int) -> Cut:
    """For lines that lie side by side. A warp takes as many neighbours as there are."""
    side_by_side = min(power_of_two(lines), _WARP)
    team = min(power_of_two(ceil_div(width, most)), _THREADS // side_by_side)
    each = min(power_of_two(ceil_div(width, team)), most)
    return Cut(team, _THREADS // team, each, ceil_div(width, team * each))


def _between_lines(
    shape: Sequence[int], strides: Sequence[Sequence[int]], dim: int
) -> tuple[list[int], list[list[int]]]:
    """The other dimensions, merged."""
    sizes, *others = ([*values[:dim], *values[dim + 1 :]] for values in (shape, *strides))
    if math.prod(sizes) == 1:
        return [1], [[0] for _ in strides]
    return layout.merge_dimensions(sizes, others)
