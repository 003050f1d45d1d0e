"""Hopper's bulk copies: of a run of bytes, of a box of a tensor, or of a tap of many windows.

A copy moves its data at once. The race detector still holds every thread to the wait that a GPU
would need: see `async_races`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from .. import asynchrony
from ..addressing import Access, Place, find
from ..async_races import AsyncShadow
from ..boxes import PIECE_BYTES, Box
from ..datatypes import FLOATS, S32, TYPES, U32, U64, Array, Type
from ..decode import Decoder, instruction
from ..errors import Fault, Site, Unsupported
from ..im2col import Column
from ..memory import RANK_MASK, RANK_SHIFT
from ..operations import Step
from ..registers import Lanes
from ..trace import AccessKind
from .access import take_cache_advice
from .atomic import update_of

# An operand's value in the one thread of a `Lanes`.
Scalar = Callable[[Lanes], int]

_SPACES = ("global", "shared::cta", "shared::cluster")
_RANKS = tuple(f"{rank}d" for rank in range(1, 6))
_REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")


@instruction("cp", types=("bulk",))
def bulk_copy(decoder: Decoder) -> Step:
    decoder.need("async")
    decoder.need("bulk")
    if decoder.take("commit_group"):
        return lambda lanes: asynchrony.of(lanes).bulk_groups.commit(lanes.ids)
    if decoder.take("wait_group"):
        decoder.take("read")
        spared = int(decoder.operands[0], 0)
        return lambda lanes: asynchrony.of(lanes).bulk_groups.wait(lanes.ids, spared)
    operands = take_cache_advice(decoder)
    rank = int(decoder.need(*_RANKS)[0]) if decoder.take("tensor") else 0
    decoder.take("tile")
    if decoder.take("prefetch"):
        decoder.need("L2")
        decoder.need("global")
        return lambda lanes: None
    decoder.traits.stores = True
    destination, source = decoder.need(*_SPACES), decoder.need(*_SPACES)
    if destination == "global":
        copy = _to_global(decoder, operands, rank)
    else:
        copy = _to_shared(decoder, operands, rank, source.partition("::")[0])

    def run(lanes: Lanes) -> None:
        for thread in _threads(lanes, decoder.traits.reads):
            copy(thread)

    return run


def _threads(lanes: Lanes, keys: list[str]) -> Iterator[Lanes]:
    for at in range(lanes.size):
        thread = Lanes(lanes.frame, lanes.ids[at : at + 1])
        for key in keys:
            thread[key] = value if len(value := lanes[key]) == 1 else value[at : at + 1]
        yield thread


def _scalar(decoder: Decoder, operand: str, kind: Type) -> Scalar:
    read = decoder.reader(operand, kind)
    return lambda thread: read(thread).item()


def _address(decoder: Decoder, operand: str) -> Scalar:
    base, offset = decoder.address(operand)
    return lambda thread: (thread[base].item() + offset) % 2 ** (8 * thread[base].itemsize)


def _box(
    decoder: Decoder, operand: str, rank: int, im2col: bool, offsets: str | None = None
) -> Callable[[Lanes], Box]:
    """Reads `[map, {x, y, ...}]`, and the `offsets` of an im2col load."""
    parts = re.fullmatch(r"\[([^,]+),(.*)\]", operand)
    if parts is None or len(coordinates := decoder.elements(parts[2])) != rank:
        raise ValueError(operand)
    address, site = _scalar(decoder, parts[1], U64), decoder.site
    corner = [_scalar(decoder, each, S32) for each in coordinates]
    if im2col and rank != 4:
        raise Unsupported("im2col mode is known only for images, which have 4 dimensions")
    tap = (
        [_scalar(decoder, each, TYPES["u16"]) for each in decoder.elements(offsets)]
        if offsets
        else []
    )

    def box(thread: Lanes) -> Box:
        named = thread, address(thread), [each(thread) for each in corner], site
        return Column(*named, [each(thread) for each in tap] or None) if im2col else Box(*named)

    return box


def _run_of(thread: Lanes, size: int) -> Array:
    """The offsets of the pieces of a plain copy."""
    if size % PIECE_BYTES or not 0 < size < 2**20:
        problem = f"a bulk copy has {size:,} bytes"
        hint = "Its size must be a multiple of 16 bytes, and fit in shared memory."
        raise Fault("misaligned", problem, hint, thread.ids[0])
    return np.arange(0, size, PIECE_BYTES)


def _place(thread: Lanes, access: Access, address: int, offsets: Array) -> Place:
    """One thread's pieces. It is enough to check the two outermost."""
    low, high = offsets.item(offsets.argmin()), offsets.item(offsets.argmax())
    ends = np.array([(address + low) % 2**64, (address + high) % 2**64], np.uint64)
    twice = Lanes(thread.frame, thread.ids.repeat(2))
    first = find(twice, access, ends)[0]
    index = first.index[0] + (offsets - low) // PIECE_BYTES
    return Place(first.region, np.zeros(len(index), np.int64), index)


def _shadow(place: Place) -> AsyncShadow:
    assert isinstance(place.region.shadow, AsyncShadow)
    return place.region.shadow


def _pieces(kind: AccessKind, space: str, site: Site) -> Access:
    return Access(kind, space, 1, PIECE_BYTES, 0, site, by_copy=True)


def _count(thread: Lanes, access: Access, part: Box | Place) -> None:
    counter = thread.batch.counter
    if counter and isinstance(part, Box):
        counter.touch(part.region, replace(access, count=part.kind.size), part.elements())
    elif counter and isinstance(part, Place) and part.region.space == "global":
        counter.touch(part.region, access, part.index)


def _to_shared(
    decoder: Decoder, operands: list[str], rank: int, space: str
) -> Callable[[Lanes], None]:
    decoder.need("mbarrier::complete_tx::bytes")
    operands = list(operands)
    mask = (
        _scalar(decoder, operands.pop(), TYPES["b16"])
        if decoder.take("multicast::cluster")
        else None
    )
    tap = operands.pop() if decoder.take("im2col") else None
    barrier_address, to = _address(decoder, operands.pop()), _address(decoder, operands.pop(0))
    box_of = _box(decoder, operands[0], rank, bool(tap), tap) if rank else None
    origin = None if rank else _address(decoder, operands[0])
    size = None if rank else _scalar(decoder, operands[1], U32)
    reading, writing = (
        _pieces("load", space, decoder.site),
        _pieces("store", "shared", decoder.site),
    )
    counting = Access("store", "shared", 8, 1, 0, decoder.site)

    def copy(thread: Lanes) -> None:
        state, address, source = asynchrony.of(thread), to(thread), None
        if box_of:
            box = box_of(thread)
            offsets, data = box.offsets(address), box.load()
            _count(thread, reading, box)
        else:
            assert origin and size
            offsets = _run_of(thread, size(thread))
            source = _place(thread, reading, origin(thread), offsets)
            data = source.region.items(1, PIECE_BYTES)[source.index]
            _count(thread, reading, source)
        for there, counter in _destinations(thread, mask, address, barrier_address(thread)):
            place = _place(thread, writing, there, offsets)
            ((barrier, _),) = state.mbarriers.locate(
                thread, counting, np.array([counter], np.uint64)
            )
            if place.index[0] * PIECE_BYTES // place.region.stride != barrier.block:
                problem = "the copy's destination and its mbarrier are in different blocks"
                raise Fault("barrier", problem, "Map both to the same rank.", thread.ids[0])
            if source and space == "shared":
                _shadow(source).begin_read(thread, reading, source)
                _shadow(source).hand_read_over(reading, source.index, np.array([barrier.actor]))
            _shadow(place).write_for(writing, place.index, thread.ids, barrier.actor)
            place.region.items(1, PIECE_BYTES)[place.index] = data
            state.mbarriers.land(barrier, thread.ids, data.size)

    return copy


def _destinations(thread: Lanes, mask: Scalar | None, *addresses: int) -> list[tuple[int, ...]]:
    """The addresses, in each block that the copy reaches."""
    if mask is None:
        return [addresses]
    bits, ranks = mask(thread), thread.batch.shape.cluster_blocks
    if not 0 < bits < 1 << ranks:
        problem = f"a multicast has the mask {bits:#b}, in a cluster of {ranks}"
        hint = "Set one bit for the rank of each block that is to get the copy."
        raise Fault("out-of-bounds", problem, hint, thread.ids[0])
    own = thread["%cluster_ctarank"].item()
    tags = (0 if rank == own else rank + 1 for rank in range(ranks) if bits >> rank & 1)
    return [tuple(each & ~RANK_MASK | tag << RANK_SHIFT for each in addresses) for tag in tags]


def _to_global(decoder: Decoder, operands: list[str], rank: int) -> Callable[[Lanes], None]:
    decoder.need("bulk_group")
    operation = decoder.need(*_REDUCTIONS) if decoder.take("reduce") else None
    plain_kind = TYPES["b64"]
    if operation and not rank:
        decoder.take("noftz")
        plain_kind = decoder.type("b32", "b64", "u32", "s32", "u64", "s64", *FLOATS)
        if plain_kind.is_float and operation != "add":
            raise Unsupported("floats are known only with .add")
    im2col = not operation and bool(decoder.take("im2col_no_offs"))
    box_of = _box(decoder, operands[0], rank, im2col) if rank else None
    to = None if rank else _address(decoder, operands[0])
    size = None if rank else _scalar(decoder, operands[2], U32)
    origin = _address(decoder, operands[1])
    reading = _pieces("load", "shared", decoder.site)
    writing = _pieces("atomic" if operation else "store", "global", decoder.site)

    def take(thread: Lanes, offsets: Array) -> Array:
        source = _place(thread, reading, origin(thread), offsets)
        _shadow(source).begin_read(thread, reading, source)
        groups = asynchrony.of(thread).bulk_groups
        groups.add(int(thread.ids[0]), _shadow(source), reading, source.index)
        return source.region.items(1, PIECE_BYTES)[source.index]

    def copy(thread: Lanes) -> None:
        part: Box | Place
        if box_of:
            part = box = box_of(thread)
            kind, view = box.kind, box.view
            values = box.clip(take(thread, box.offsets(origin(thread))))
        else:
            assert to and size
            offsets, kind = _run_of(thread, size(thread)), plain_kind
            part = place = _place(thread, writing, to(thread), offsets)
            view = place.region.items(1, PIECE_BYTES)[place.index[0] : place.index[-1] + 1]
            view, values = view.view(kind.dtype), take(thread, offsets).view(kind.dtype)
        if operation and kind.is_float and operation != "add":
            problem = f"the emulator cannot reduce floats with .{operation}"
            raise Fault("unsupported", problem, "Run this kernel on a GPU.", thread.ids[0])
        if operation:
            values = update_of(operation, kind, "global").step(view.ravel(), values.ravel())
        view[...] = values.reshape(view.shape)
        thread.batch.changes += 1
        _count(thread, writing, part)

    def scatter(thread: Lanes) -> None:
        column = box_of(thread) if box_of else None
        assert isinstance(column, Column)
        column.store(take(thread, column.offsets(origin(thread))))
        thread.batch.changes += 1
        _count(thread, writing, column)

    return scatter if im2col else copy
