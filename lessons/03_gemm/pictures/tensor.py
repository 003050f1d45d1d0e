"""Pictures for steps 5 to 7: fragments, banks, the ring of stages and the order of tiles."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hpclab.course.display import Picture
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, GREEN, GREY, INK, ORANGE, PEER_NAMES, RED, SKY, figure
from hpclab.emulator.instructions.fragments import to_matrices

from .drawing import PALE, Span, box, matrix, timeline, write
from .probes import matrix_load

_LIGHT = "#CFE8F7"


def pieces() -> Picture:
    """What warp 1 of step 5 loads and multiplies for one slice of 16 values of k."""
    drawing, (a, b, c) = figure(3.5, columns=3, width_ratios=(1, 2, 2))
    matrix(a, 128, 64, 32, "row", "k")
    matrix(b, 64, 128, 32, "k", "column")
    matrix(c, 128, 128, 32, "row", "column")
    for i in range(4):
        box(a, 16 * i, 16, 16, 16, ORANGE, linewidth=1.2)
        box(b, 16, 64 + 16 * i, 16, 16, SKY, linewidth=1.2)
        for j in range(4):
            box(c, 16 * i, 64 + 16 * j, 16, 16, GREEN, linewidth=1.2)
    for warp in (0, 2, 3):
        top, left = warp // 2 * 64, warp % 2 * 64
        box(c, top, left, 64, 64, PALE, linewidth=2)
        write(c, top + 32, left + 32, f"warp {warp}", fontsize=9)
    for axes, name in (a, "a_tile"), (b, "b_tile"), (c, "the block's tile of c"):
        headline(axes, name)
    key(drawing, {ORANGE: "a_pieces", SKY: "b_pieces", GREEN: "the sums of warp 1"})
    alt = (
        "Four warps share a 128 by 128 tile. For a slice of k, a warp loads four 16 by 16 pieces "
        "of a and four of b, and multiplies each pair into one of its 16 pieces of sums."
    )
    return Picture.of(drawing, alt)


def fragments(lane: int = 5) -> Picture:
    """Who holds each element of `mma.sync.m16n8k16`, in the layout that the emulator executes."""
    if lane not in range(32):
        raise ValueError(f"a warp has lanes 0 to 31, not {lane!r}")

    def holders(registers: int, rows: int, run: int = 1) -> Any:
        """[row, word] of 32 * register + lane."""
        return to_matrices(np.arange(32 * registers).reshape(registers, 32), rows, run)[0]

    # A word of a or of b is two neighbours along k, and a word of the sums is one float.
    layouts = [
        ("a", holders(4, 16), (1, 2), ("row", "k")),
        ("b", holders(2, 8).T, (2, 1), ("k", "column")),
        ("sums", holders(4, 16, run=2), (1, 1), ("row", "column")),
    ]
    drawing, all_axes = figure(4.2, columns=3, width_ratios=(2, 1, 1))
    held = []
    for axes, (name, words, (height, width), labels) in zip(all_axes, layouts, strict=True):
        matrix(axes, 16, words.shape[1] * width, 4, *labels)
        for (y, x), word in np.ndenumerate(words):
            register, holder = divmod(int(word), 32)
            row, column = y * height, x * width
            fill = ORANGE if holder == lane else (SKY, _LIGHT)[(row // 8 + column // 8) % 2]
            box(axes, row, column, height, width, fill)
            text = f"[{register}]" if holder == lane else holder
            write(axes, row + height / 2, column + width / 2, text, fontsize=7)
            if holder == lane:
                held.append(f"{name}[{register}] at ({row}, {column})")
        headline(axes, f"{name}: {words.size // 32} registers")
    meanings = {SKY: "a register, and the lane that has it", ORANGE: f"lane {lane}'s, by index"}
    key(drawing, meanings)
    alt = f"Which lane holds which element of a, b and the sums. Lane {lane} has {', '.join(held)}."
    return Picture.of(drawing, alt)


def swizzle() -> Picture:
    """The rows that one `ldmatrix` reads in steps 6a and 6b, over the banks of shared memory."""
    drawing, both = figure(4.0, columns=2, sharey=True)
    costs = []
    for axes, step in zip(both, ("mma", "swizzle"), strict=True):
        request = matrix_load(step)
        for row in range(16):
            for pack in range(8):
                box(axes, row, 4 * pack, 1, 4, PALE)
        for lane, offset in enumerate(request.offsets):
            assert offset is not None
            row, bank = offset // 128, (request.base + offset) // 4 % 32
            box(axes, row, bank, 1, 4, ORANGE if lane < 8 else SKY)
            write(axes, row + 0.5, bank + 2, lane)
        axes.set(xlim=(0, 32), ylim=(16, 0), xticks=range(0, 33, 4), xlabel="bank")
        axes.set_yticks([row + 0.5 for row in range(16)], map(str, range(16)))
        axes.tick_params(length=0, labelsize=8)
        axes.spines[:].set_visible(False)
        costs.append(f"{'Swizzled' if step == 'swizzle' else 'Plain'}: {request.wavefronts} passes")
        headline(axes, costs[-1])
    both[0].set_ylabel("row of a_tile (128 bytes)")
    key(drawing, {ORANGE: "the first 8×8 matrix", SKY: "the other three; numbers are lanes"})
    alt = (
        "The 32 addresses of one ldmatrix. In the plain tile a matrix's eight rows share four "
        "banks. In the swizzled one they lie on a diagonal, over all 32."
    )
    return Picture.of(drawing, f"{alt} {'. '.join(costs)}.")


def ring(stages: int = 3, steps: int = 7) -> Picture:
    """What each stage of step 7a holds, turn by turn."""
    rows: dict[str, list[Span]] = {f"stage {stage}": [] for stage in range(stages)}
    ahead = stages - 1
    for step in range(steps):
        begun = max(step - ahead, -1) + 1
        rows[f"stage {step % stages}"] += [
            (begun, step + 1 - begun, f"copy {step}", ORANGE),
            (step + 1, 1, f"multiply {step}", SKY),
        ]
    drawing, axes = figure(1.1 + 0.42 * stages)
    timeline(axes, rows, end=steps + 1)
    axes.vlines(range(1, steps + 1), -0.6, stages - 0.4, INK, linewidth=0.6, zorder=0)
    axes.set_xticks(np.arange(steps + 1) + 0.5, ["before", *map(str, range(steps))])
    axes.set_xlabel("turn of the loop (each begins with a wait and a barrier)", fontsize=9)
    alt = (
        f"A ring of {stages} stages. In each turn one is multiplied while {ahead} are being "
        "filled. A stage's next copy starts in the turn after it was multiplied."
    )
    return Picture.of(drawing, alt)


def tile_order(side: int = 32, band: int = 16, at_once: int = 264) -> Picture:
    """The tiles of the first `at_once` blocks, and the strips of a and b that they need."""

    def in_bands(index: int) -> tuple[int, int]:
        first, within = index // (band * side) * band, index % (band * side)
        height = min(band, side - first)
        return first + within % height, within // height

    orders: dict[str, Callable[[int], tuple[int, int]]] = {
        "Row by row": lambda index: divmod(index, side),
        "In bands": in_bands,
    }
    drawing, both = figure(4.6, columns=2)
    needs = []
    for axes, (name, order) in zip(both, orders.items(), strict=True):
        tiles = [order(index) for index in range(min(at_once, side * side))]
        rows, columns = ({tile[axis] for tile in tiles} for axis in (0, 1))
        matrix(axes, side, side, side // 4, "row of tiles", "column of tiles")
        axes.set(xlim=(-3, side), ylim=(side, -3), facecolor="white")
        box(axes, 0, 0, side, side, PALE)
        for row, column in tiles:
            box(axes, row, column, 1, 1, GREEN, linewidth=0.3)
        for row in rows:
            box(axes, row, -2.6, 1, 2, ORANGE, linewidth=0.3)
        for column in columns:
            box(axes, -2.6, column, 2, 1, SKY, linewidth=0.3)
        needs.append(f"{name}: {len(rows)} + {len(columns)} strips")
        headline(axes, needs[-1])
    meanings = {GREEN: f"the first {at_once} tiles", ORANGE: "strips of a", SKY: "strips of b"}
    key(drawing, meanings)
    return Picture.of(drawing, f"What {at_once} blocks need of a and b. {'. '.join(needs)}.")


def ceiling(findings: dict[str, Any], origin: str) -> Picture:
    """The plot of the study `ceiling`."""
    bars = {
        "hpclab": ("this lesson's GEMM", BLUE),
        "mma.sync": ("mma.sync, with nothing to load", RED),
        "cublas": (f"{PEER_NAMES['cublas']}'s GEMM", GREY),
    }
    rates = [findings[name]["flops"] / findings[name]["us"] / 1e6 for name in bars]
    labels, colours = zip(*bars.values(), strict=True)
    drawing, axes = figure(2.1, origin=origin)
    axes.bar_label(axes.barh(labels, rates, 0.7, color=colours), fmt="%.0f", padding=4)
    axes.set(xlabel="bfloat16 arithmetic (TFLOP/s)", xlim=(0, 1.1 * max(rates)))
    axes.invert_yaxis()
    figures = "; ".join(f"{label} {rate:.0f}" for label, rate in zip(labels, rates, strict=True))
    return Picture.of(drawing, f"Bar chart of TFLOP/s: {figures}.")
