"""Pictures for steps 1 to 4: who computes what, and what it must load for that."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

import hpclab
from hpclab.course.display import Picture
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, GREEN, GREY, INK, ORANGE, RED, SKY, figure
from hpclab.course.roofs import recorded_roofs
from hpclab.runtime import Kernel

from .drawing import PALE, Span, box, matrix, timeline, write
from .probes import owners

Operand = tuple[int, bool]  # a register's number, and whether it comes from the operand cache


def roofline(intensities: Mapping[str, float]) -> Picture:
    """Lesson 01's recorded roofline, with a mark at each intensity."""
    roofs = recorded_roofs()
    bandwidth, peak = roofs.memory, roofs.cuda_cores
    ridge = peak / bandwidth
    drawing, axes = figure(3.4, origin=roofs.origin)
    corners = np.array([1 / 8, ridge, 1024])
    axes.loglog(corners, np.minimum(corners * bandwidth, peak), color=GREY)
    axes.axvline(ridge, color=GREY, linestyle=":")
    axes.text(ridge * 1.1, bandwidth / 6, f"the ridge: {ridge:.0f} operations a byte")
    marks = []
    for name, intensity in intensities.items():
        rate = min(intensity * bandwidth, peak)
        axes.plot(intensity, rate, "o", color=BLUE)
        marks.append(f"{name}: at most {rate:.{int(rate < 10)}f} TFLOP/s")
        shift, align = ((10, 2), "left") if intensity < ridge else ((0, -8), "center")
        style = {"textcoords": "offset points", "ha": align, "va": "top", "color": BLUE}
        axes.annotate(marks[-1].replace(": ", ":\n"), (intensity, rate), shift, **style)
    axes.set(xlabel="intensity (operations a byte of DRAM)", ylabel="float32 rate (TFLOP/s)")
    return Picture.of(drawing, f"The roofline, with its ridge at {ridge:.0f}. {'; '.join(marks)}.")


def one_warp(step: str, i: int = 5) -> Picture:
    """What warp 0 of step 1a or 1b computes, and what it loads in turn `i` of the loop."""
    mine = (owners(step, 32) < 32).nonzero().tolist()
    rows, columns = ({place[axis] for place in mine} for axis in (0, 1))
    loads = {"a": [(row, i) for row in rows], "b": [(i, column) for column in columns]}
    drawing, (*operands, c) = figure(3.3, columns=3)
    costs = []
    for axes, (name, places) in zip(operands, loads.items(), strict=True):
        matrix(axes, 32, 32, 8, *(("row", "k") if name == "a" else ("k", "column")))
        sectors = {(row, column // 8 * 8) for row, column in places}
        for row, column in sectors:
            box(axes, row, column, 1, 8, ORANGE)
        for row, column in places:
            box(axes, row, column, 1, 1, BLUE)
        costs.append(f"{name}: {len(sectors)} sector{'s' * (len(sectors) > 1)}")
        headline(axes, costs[-1])
    matrix(c, 32, 32, 8, "row", "column")
    for row, column in mine:
        box(c, row, column, 1, 1, GREEN)
    line = "a row" if len(rows) == 1 else "a column"
    headline(c, f"c: the warp has {line}")
    key(drawing, {BLUE: f"loaded when i is {i}", ORANGE: "moved, not used", GREEN: "its 32 sums"})
    return Picture.of(drawing, f"A warp computes {line} of c. One turn loads {'; '.join(costs)}.")


def slices() -> Picture:
    """The second turn of one block of step 2, in a product of 128 x 128 x 128."""
    drawing, (a, b, c) = figure(3.3, columns=3)
    top, left, tile = 32, 64, 32
    for axes, name, labels in (a, "a", ("row", "k")), (b, "b", ("k", "column")):
        matrix(axes, 128, 128, tile, *labels)
        headline(axes, name)
    for turn, first in enumerate(range(0, 128, tile)):
        for axes, row, column in (a, top, first), (b, first, left):
            box(axes, row, column, tile, tile, ORANGE if turn == 1 else SKY, linewidth=1.5)
            write(axes, row + tile / 2, column + tile / 2, f"turn {turn}")
    matrix(c, 128, 128, tile, "row", "column")
    box(c, top, left, tile, tile, GREEN)
    headline(c, "c")
    key(drawing, {ORANGE: "in shared memory now", SKY: "in other turns", GREEN: "the block's sums"})
    alt = (
        "A block owns a 32 by 32 tile of c. It walks along a strip of rows of a and down a strip "
        "of columns of b, with one square slice of each in shared memory at a time."
    )
    return Picture.of(drawing, alt)


def outer_products() -> Picture:
    """What a thread reads, and what it computes from that, for one value of k."""
    drawing, all_axes = figure(3.3, columns=3, width_ratios=(2.2, 5, 5))
    facts = []
    for axes, (rows, columns) in zip(all_axes, ((1, 1), (1, 8), (8, 8)), strict=True):
        for y in range(rows):
            box(axes, y, -1.4, 1, 1, ORANGE)
            for x in range(columns):
                box(axes, y, x, 1, 1, GREEN)
        for x in range(columns):
            box(axes, -1.4, x, 1, 1, SKY)
        axes.set(xlim=(-1.5, 2.7 if columns == 1 else 8.05), ylim=(8.1, -1.5), aspect="equal")
        axes.set_axis_off()
        facts.append(f"{rows + columns} reads for {rows * columns}")
        headline(axes, f"{rows}×{columns}: {facts[-1]}")
    key(drawing, {ORANGE: "a value of a", SKY: "a value of b", GREEN: "a multiply-add"})
    alt = f"Tiles of 1 by 1, 1 by 8 and 8 by 8 sums take {', '.join(facts)} multiply-adds."
    return Picture.of(drawing, alt)


def transposing() -> Picture:
    """The floats of a's slice that the first 32 threads of step 4a bring in."""
    drawing, (before, after) = figure(3.5, columns=2, width_ratios=(1, 2.6))
    matrix(before, 16, 8, 4, "row", "k")
    matrix(after, 8, 16, 4, "k", "row")
    for thread in range(32):
        row, first = thread // 2, thread % 2 * 4
        fill = ORANGE if thread == 5 else SKY
        box(before, row, first, 1, 4, fill)
        write(before, row + 0.5, first + 2, thread, fontsize=7)
        box(after, first, row, 4, 1, fill)
        write(after, first + 2, row + 0.5, thread)
    box(after, 0, 8, 1, 8, "none", edgecolor=INK, linewidth=1.5, clip_on=False)
    headline(before, "a, in global memory")
    headline(after, "a_slice. Outlined: one thread's a_values for i = 0")
    key(drawing, {SKY: "four floats, and the thread that brings them", ORANGE: "thread 5's"})
    alt = (
        "Each thread loads four neighbours along k, and stores them down a column of a_slice. "
        "The eight values of a that a thread needs for one k are then neighbours."
    )
    return Picture.of(drawing, alt)


def warp_tiles() -> Picture:
    """Which lane of warp 0 owns which sums, in steps 4a and 4b."""
    drawing, both = figure(4.6, rows=2, height_ratios=(1, 1.8))
    spans = []
    for axes, step in zip(both, ("vectors", "warp_tiles"), strict=True):
        threads = owners(step, 128)
        places = (threads < 32).nonzero()
        rows, columns = (places.amax(dim=0) + 1).tolist()
        matrix(axes, rows, 128, 16, "row of c", "column of c")
        patch = 8 if step == "vectors" else 4
        for row, column in places[(places % patch == 0).all(dim=1)].tolist():
            lane = int(threads[row, column])
            box(axes, row, column, patch, patch, ORANGE if lane == 0 else SKY)
            write(axes, row + patch / 2, column + patch / 2, lane, fontsize=7)
        spans.append(f"{step.replace('_', ' ')}: warp 0 covers {rows}×{columns}")
        headline(axes, spans[-1])
    key(drawing, {SKY: "sums, and the lane that owns them", ORANGE: "lane 0's"})
    alt = "Lane 0 has one patch of 8 by 8 in the first, and four of 4 by 4 in the second."
    return Picture.of(drawing, f"The sums of each lane. {'; '.join(spans)}. {alt}")


def double_buffer() -> Picture:
    """A block's turns in steps 4b and 4c. It is a sketch: the lengths are not measured."""
    load, multiply = 2, 3
    drawing, both = figure(3.1, rows=2)
    for axes, early in zip(both, (False, True), strict=True):
        period = multiply if early else load + multiply
        loads: list[Span] = []
        products: list[Span] = []
        for turn in range(6):
            start = load + turn * period
            begun = start - multiply if early and turn else start - load
            loads.append((begun, load, f"slice {turn}", ORANGE))
            products.append((start, multiply, f"slice {turn}", SKY))
        timeline(axes, {"loading": loads, "multiplying": products}, end=20)
        headline(axes, "Step 4c: a turn ahead" if early else "Step 4b: load, then multiply")
    both[1].set_xlabel("time (a sketch, not to scale) →", fontsize=9)
    alt = (
        "Two timelines. In step 4b loading and multiplying take turns. In step 4c each slice is "
        "loaded while the one before is multiplied, and the multiplying has no gaps."
    )
    return Picture.of(drawing, alt)


def _multiply_adds(sass: str) -> Iterator[list[Operand]]:
    """The three operands of each FFMA. `.reuse` keeps one for the same place in the next."""
    kept: list[int | None] = [None] * 3
    for line in sass.splitlines():
        operands = re.findall(r"\bR(\d+)(\.reuse)?", line)[1:]
        if "FFMA" not in line or len(operands) != 3:
            continue
        yield [(int(n), int(n) == old) for (n, _), old in zip(operands, kept, strict=True)]
        kept = [int(n) if reuse else None for n, reuse in operands]


def _clashes(operands: list[Operand]) -> bool:
    banks = [register % 2 for register, cached in set(operands) if not cached]
    return len(banks) > len(set(banks))


def _typical(code: list[list[Operand]], length: int) -> list[list[Operand]]:
    """The first stretch whose share of clashes is nearest to that of the whole."""
    expected = length * sum(map(_clashes, code)) / len(code)
    stretches = (code[first : first + length] for first in range(0, len(code), length))
    return min(stretches, key=lambda stretch: abs(sum(map(_clashes, stretch)) - expected))


def register_banks(kernels: Mapping[str, Kernel], shown: int = 16) -> Picture:
    """Some neighbouring FFMAs of each kernel's machine code for an H100, by register bank."""
    drawing, all_axes = figure(3.9, rows=len(kernels))
    counts = []
    for axes, (name, kernel) in zip(all_axes, kernels.items(), strict=True):
        with hpclab.target("sm_90"):
            code = list(_multiply_adds(kernel.sass()))
        for column, operands in enumerate(_typical(code, shown)):
            for row, (register, cached) in enumerate(operands):
                fill = PALE if cached else (SKY, ORANGE)[register % 2]
                box(axes, row, column + 0.05, 1, 0.9, fill)
                write(axes, row + 0.5, column + 0.5, f"R{register}")
            if _clashes(operands):
                box(axes, 3.1, column + 0.05, 0.25, 0.9, RED)
        axes.set(xlim=(0, shown), ylim=(3.4, 0), xticks=[])
        axes.set_yticks([0.5, 1.5, 2.5], ["factor", "factor", "sum"], fontsize=9)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        counts.append(f"{name}: {sum(map(_clashes, code))} of {len(code)} FFMAs ask a bank twice")
        headline(axes, counts[-1])
    all_axes[-1].set_xlabel(f"{shown} multiply-adds in a row →", fontsize=9)
    meanings = {SKY: "even bank", ORANGE: "odd bank", PALE: "operand cache", RED: "a bank twice"}
    key(drawing, meanings)
    return Picture.of(drawing, f"The operands of multiply-adds, by bank. {'; '.join(counts)}.")
