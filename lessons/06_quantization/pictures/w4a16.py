"""Pictures for the W4A16 ladder."""

from collections.abc import Mapping
from typing import Any

import torch
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, StrMethodFormatter

from hpclab.course.display import Picture
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, INK, ORANGE, PINK, RED, SKY, figure

from ..ladders.w4a16 import GROUP, fragment_order


def _cell(axes: Any, row: float, column: float, width: float, text: object, fill: str) -> None:
    axes.add_patch(Rectangle((column, row - 0.4), width, 0.8, facecolor=fill, edgecolor="white"))
    axes.text(column + width / 2, row, text, ha="center", va="center", fontsize=8, color=INK)


def traffic() -> Picture:
    """The bytes that cross the memory bus for each weight."""
    packed = 0.5 + 4 / GROUP
    ways = {
        "bfloat16 weights": [("read", 2.0)],
        "1. dequantize": [("read", packed), ("write", 2.0), ("read", 2.0)],
        "2. fused": [("read", packed)],
    }
    drawing, axes = figure(2.0)
    for row, parts in enumerate(ways.values()):
        start = 0.0
        for verb, size in parts:
            kind, fill = ("int4", ORANGE) if size == packed else ("bfloat16", SKY)
            _cell(axes, row, start, size, f"{verb} {kind}", fill)
            start += size
    axes.set_yticks(range(len(ways)), list(ways))
    axes.set(xlim=(0, 5), ylim=(2.6, -0.6), xlabel="bytes a weight, scales included")
    totals = "; ".join(f"{way} {sum(n for _, n in parts):.2f}" for way, parts in ways.items())
    return Picture.of(drawing, f"Bytes moved for each weight: {totals}.")


def magic_number(nibble: int = 13) -> Picture:
    """The bits of a bfloat16 as a nibble becomes a weight."""
    magic = torch.tensor(128, dtype=torch.bfloat16)
    biased = (magic.view(torch.int16) | nibble).view(torch.bfloat16)
    rows = {
        "the magic number": magic,
        f"OR the nibble {nibble}": biased,
        "less (128 + 8)": biased - 136,
    }
    drawing, axes = figure(2.1)
    for row, value in enumerate(rows.values()):
        for place, bit in enumerate(f"{int(value.view(torch.int16)) & 0xFFFF:016b}"):
            fill = GREY if place == 0 else ORANGE if place <= 8 else SKY
            _cell(axes, row, place, 1, bit, GREEN if row == 1 and place >= 12 else fill)
        axes.text(16.3, row, f"= {value:g}", va="center", color=INK)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_xticks(
        [0.5, 5, 12.5], ["sign", "exponent", "mantissa: at 128 its last bit is worth 1"]
    )
    axes.set(xlim=(0, 18), ylim=(2.6, -0.6))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return Picture.of(
        drawing,
        f"The bits of 128 in bfloat16. With {nibble} in the low four it is {biased:g}, and less "
        f"136 it is {biased - 136:g}: the weight, whose zero point is 8.",
    )


def fragments(lane: int = 9) -> Picture:
    """Which of 16 x 64 weights one lane of step 4 gets from its 16-byte load, and where."""
    owned = fragment_order(torch.arange(16 * 64).view(16, 64))[0, 0, lane]  # [word, nibble]
    colours = [SKY, ORANGE, GREEN, PINK]
    words = torch.zeros(16 * 64)
    drawing, (top, bottom) = figure(3.9, rows=2, height_ratios=(5, 1))
    for word, places in enumerate(owned.tolist()):
        for nibble, place in enumerate(places):
            words[place] = word + 1
            top.text(place % 64, place // 64, nibble, ha="center", va="center", fontsize=7)
            _cell(bottom, 0, 8 * word + nibble, 1, nibble, colours[word])
    top.imshow(words.view(16, 64), cmap=ListedColormap([IDLE, *colours]), interpolation="nearest")
    top.set(xlabel="k", ylabel="row", xticks=range(0, 64, 16), yticks=range(0, 16, 4))
    title = f"The weights of lane {lane}. A colour is a word, and a number is a nibble of it"
    top.set_title(title, loc="left", fontsize=10)
    title = "Its 16 bytes. Nibbles i and i + 4 of a word become register i of the fragment"
    bottom.set_title(title, loc="left", fontsize=10)
    bottom.set_xticks(range(4, 32, 8), [f"word {word}: one mma.sync" for word in range(4)])
    bottom.set(xlim=(0, 32), ylim=(0.5, -0.5), yticks=[])
    bottom.tick_params(length=0)
    bottom.spines[:].set_visible(False)
    rows, columns = (owned // 64).unique().tolist(), owned % 64
    return Picture.of(
        drawing,
        f"Lane {lane} holds k from {columns.min()} to {columns.max()} of rows {rows[0]} and "
        f"{rows[1]}. Each of its four words has four neighbours from either row, and nibbles i "
        "and i + 4 make one register.",
    )


def batch_sizes(findings: Mapping[str, Any], origin: str) -> Picture:
    """The study `batch_sizes`."""
    rows, times = findings["m"], findings["us"]
    gains = [wide / narrow for wide, narrow in zip(times["bfloat16"], times["int4"], strict=True)]
    drawing, (left, right) = figure(3.4, columns=2, origin=origin)
    left.loglog(rows, times["bfloat16"], "o-", color=GREY, label="bfloat16 weights, cuBLAS")
    left.loglog(rows, times["int4"], "o-", color=BLUE, label="int4 weights")
    left.set_ylabel("time (µs)")
    left.yaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=StrMethodFormatter("{x:g}")
    )
    left.minorticks_off()
    left.legend(frameon=False, fontsize=9)
    right.plot(rows, gains, "o-", color=BLUE)
    right.axhline(1, color=RED, linestyle="--", linewidth=1)
    right.set(ylabel="times as fast as bfloat16", ylim=(0, None))
    for axes in left, right:
        axes.set_xscale("log", base=2)
        axes.set_xticks(rows[::2], map(str, rows[::2]))
        axes.set_xlabel("rows of x")
    drawing.suptitle(f"N {findings['n']}, K {findings['k']}", x=0.01, ha="left", fontsize=11)
    words = "; ".join(f"{gain:.2f} at {m}" for m, gain in zip(rows, gains, strict=True))
    return Picture.of(drawing, f"The speed of int4 over bfloat16 weights, by rows of x: {words}.")


def layer_sizes(findings: Mapping[str, Any], origin: str) -> Picture:
    """The study `layer_sizes`."""
    names, times = [f"{n:,} × {k:,}" for n, k in findings["shapes"]], findings["us"]
    pairs = list(zip(times["bfloat16"], times["int4"], strict=True))
    gains = [wide / narrow for wide, narrow in pairs]
    drawing, axes = figure(3.0, origin=origin)
    bars = axes.barh(names, gains, color=BLUE, height=0.7)
    labels = [f"{wide:.1f} → {narrow:.1f} µs" for wide, narrow in pairs]
    axes.bar_label(bars, labels, padding=4, fontsize=9, color=INK, backgroundcolor="white")
    axes.axvline(1, color=RED, linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.set(xlabel="times as fast as bfloat16, for one row", ylabel="N × K")
    axes.set_xlim(0, 1.3 * max(gains))
    words = "; ".join(f"{gain:.2f} at {name}" for name, gain in zip(names, gains, strict=True))
    return Picture.of(drawing, f"The speed of int4 over bfloat16 weights, by layer: {words}.")
