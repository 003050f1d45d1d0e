"""Pictures for the Winograd ladder."""

import numpy as np
from torch import Tensor

from hpclab.course.display import Picture, Table
from hpclab.course.drawing import Findings, key
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, INK, ORANGE, PINK, SKY, figure

from .drawing import PALE, frame, name, paint


def one_tile(d: Tensor, g: Tensor, v: Tensor, u: Tensor, y: Tensor) -> Picture:
    """F(2x2, 3x3) on one channel: the inputs, their transforms, the products and the outputs."""
    drawing, panels = figure(3.9, rows=2, columns=4)
    stages = {
        (0, 0): ("d: 4×4 pixels", d, SKY),
        (0, 1): ("→  v = Bᵀ d B", v, SKY),
        (1, 0): ("g: 3×3 taps", g, ORANGE),
        (1, 1): ("→  u = G g Gᵀ", u, ORANGE),
        (1, 2): ("→  m = u ⊙ v", u * v, GREEN),
        (1, 3): ("→  y = Aᵀ m A", y, BLUE),
    }
    for axes in panels.flat:
        axes.set_axis_off()
    for place, (title, values, colour) in stages.items():
        labels = np.char.mod("%g", values.numpy() + 0.0)  # the sum turns -0 into 0
        paint(panels[place], np.zeros(values.shape), [colour], labels)
        panels[place].set(xlim=(-0.5, 3.5), ylim=(3.5, -0.5))
        name(panels[place], title)
    arrow = {"arrowstyle": "->", "connectionstyle": "angle,angleA=0,angleB=90"}
    ends = {"xycoords": panels[1, 2].transAxes, "textcoords": panels[0, 1].transAxes}
    panels[1, 2].annotate("", (0.5, 1.18), (1.05, 0.5), arrowprops=arrow, **ends)
    panels[0, 2].text(0.55, 0.2, "16 products,\npoint by point", fontsize=9)
    return Picture.of(
        drawing,
        "4x4 pixels and a 3x3 filter are each transformed into 4x4 points. Their 16 products are "
        f"transformed back into the 2x2 outputs {y.int().tolist()}.",
    )


def tiles(outputs: int = 8) -> Picture:
    """The patches that cover the same outputs, with tiles of 2x2 and of 4x4."""
    drawing, panels = figure(3.9, columns=2)
    words = []
    for axes, side in zip(panels, (2, 4), strict=True):
        covers = np.zeros(outputs + 2, dtype=int)
        for first in range(0, outputs, side):
            covers[first : first + side + 2] += 1
        counts = np.outer(covers, covers)
        paint(axes, counts // 2, [IDLE, PALE, SKY], counts, first=-1)
        frame(axes, -1, -1, side + 2, side + 2, ORANGE)
        frame(axes, 0, 0, side, side)
        words.append(f"F({side}×{side}, 3×3): {counts.sum()} products")
        name(axes, words[-1], "column (pixels)", "row (pixels)")
    key(drawing, {INK: "the first tile of outputs", ORANGE: "its patch"})
    return Picture.of(
        drawing,
        f"How many patches hold each pixel, for {outputs}x{outputs} outputs. {'. '.join(words)}.",
    )


def algorithms(findings: Findings, origin: str) -> Picture:
    """The study `algorithms`."""
    names = dict.fromkeys(each["algorithm"] for each in findings)
    drawing, panels = figure(3.9, columns=2, origin=origin)
    words = []
    for algorithm, colour in zip(names, (GREY, BLUE, GREEN, ORANGE, PINK), strict=True):
        rows = [each for each in findings if each["algorithm"] == algorithm]
        channels = [each["channels"] for each in rows]
        for axes, column in zip(panels, ("us", "error"), strict=True):
            axes.loglog(channels, [each[column] for each in rows], "o-", color=colour, ms=4)
            axes.set_xticks(channels, map(str, channels))
            axes.set_xticks([], minor=True)
        times = ", ".join(f"{each['us']:.0f}" for each in rows)
        words.append(f"{algorithm}: {times} µs, and an error of up to {rows[-1]['error']:.0e}")
    for axes, label in zip(panels, ("time (µs)", "error (root mean square)"), strict=True):
        axes.set(xlabel="channels, and filters", ylabel=label)
        axes.grid(axis="y", color=IDLE)
    panels[0].yaxis.set_major_formatter("{x:g}")
    panels[0].yaxis.get_major_locator().set_params(subs=(1, 3))
    style = {"loc": "outside upper left", "ncols": 3, "frameon": False, "fontsize": 9}
    drawing.legend(panels[0].lines, names, **style)
    sizes = ", ".join(map(str, channels))
    return Picture.of(drawing, f"Time and error at {sizes} channels. {'. '.join(words)}.")


def costs(findings: Findings, origin: str, channels: int = 128) -> Table:
    """The same study, for one layer."""
    rows = [
        [each["algorithm"], each["multiplications"], f"{each['us']:.1f}", f"{each['error']:.1e}"]
        for each in findings
        if each["channels"] == channels
    ]
    note = f"32 images of 28×28, with {channels} channels and filters. {origin}"
    return Table(["algorithm", "products for an output and a channel", "µs", "error"], rows, note)
