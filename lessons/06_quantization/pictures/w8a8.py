"""Pictures for the W8A8 ladder."""

from typing import Any

import torch
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle

from hpclab.course.display import Picture
from hpclab.course.plots import GREEN, IDLE, INK, ORANGE, PINK, SKY, figure

_FILLS = [SKY, ORANGE, GREEN, PINK]


def _cell(axes: Any, row: float, column: float, width: float, text: object, fill: str) -> None:
    axes.add_patch(Rectangle((column, row - 0.4), width, 0.8, facecolor=fill, edgecolor="white"))
    axes.text(column + width / 2, row, text, ha="center", va="center", color=INK)


def word() -> Picture:
    """What one dp4a does with two words and a sum."""
    a, b = torch.tensor([[3, -1, 100, 4], [2, 5, 90, -7]], dtype=torch.int8)
    products, before = a.int() * b.int(), 500
    after = before + int(products.sum())
    drawing, axes = figure(2.6)
    for row, values in enumerate((a, b, products)):
        for byte, value in enumerate(values.tolist()):
            _cell(axes, row, byte, 1, value, _FILLS[byte])
    for row, codes in enumerate((a, b)):
        bits = int(codes.view(torch.int32)) & 0xFFFFFFFF
        axes.text(4.1, row, f"= 0x{bits:08x}", va="center", family="monospace", color=INK)
    _cell(axes, 3, 0, 4, f"{before} becomes {after}", IDLE)
    axes.set_yticks(range(4), ["a word of a", "a word of b", "their products", "the int32 sum"])
    axes.set_xticks([0.5, 1.5, 2.5, 3.5], ["k: the low byte", "k + 1", "k + 2", "k + 3"])
    axes.set(xlim=(0, 5.1), ylim=(3.5, -0.5))
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return Picture.of(
        drawing,
        f"Two words hold the bytes {a.tolist()} and {b.tolist()}. dp4a adds their products, "
        f"{products.tolist()}, to a sum of {before}, which becomes {after}.",
    )


def scales() -> Picture:
    """Which scale each term of one sum has, with a scale a row and with a scale a group."""
    rows, depth, group = 4, 15, 5
    row_of, k_of = torch.meshgrid(torch.arange(rows), torch.arange(depth), indexing="ij")
    ways = {
        "A scale a row: one sum, scaled at the end": depth,
        f"A scale a group: {depth // group} sums, each scaled": group,
    }
    drawing, panels = figure(3.7, rows=3, columns=2, height_ratios=(rows, rows, 1.3), sharex=True)
    for (*operands, terms), (title, span) in zip(panels.T, ways.items(), strict=True):
        for axes, name, chosen in zip(operands, "ab", (1, 2), strict=True):
            colours = torch.where(row_of == chosen, 1 + k_of // span, 0)
            palette = ListedColormap([IDLE, *_FILLS])
            axes.pcolormesh(colours, cmap=palette, vmin=0, vmax=len(_FILLS), ec="white", lw=0.5)
            axes.set(ylim=(rows, 0), ylabel=f"{name}'s codes")
            axes.set_yticks([chosen + 0.5], ["row i" if name == "a" else "row j"])
        for index, first in enumerate(range(0, depth, span)):
            suffix = "" if span == depth else f"_{index}"
            for axes, letter, chosen in zip(operands, "st", (1, 2), strict=True):
                scale = f"${letter}{suffix}$"
                axes.text(first + span / 2, chosen + 0.5, scale, ha="center", va="center")
            _cell(terms, 0, first, span, rf"$s{suffix}\,t{suffix}\,\Sigma$", _FILLS[index])
        terms.set(ylim=(0.5, -0.5), xlim=(0, depth), xlabel="k", xticks=[])
        terms.set_yticks([0], ["c[i, j]"])
        operands[0].set_title(title, loc="left", fontsize=10)
    for axes in panels.flat:
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return Picture.of(
        drawing,
        "With a scale a row, all terms of a dot product share the scales s and t, so one integer "
        "sum is scaled once. With a scale a group, the scales change along k, and each group "
        "needs a sum of its own.",
    )
