"""Pictures for the definition, and for the depthwise ladder."""

import itertools

import numpy as np
from torch import Tensor

from hpclab.course.display import Picture
from hpclab.course.drawing import key
from hpclab.course.plots import BLUE, GREY, IDLE, ORANGE, SKY, figure

from ..ladders.depthwise import TILE
from .drawing import PALE, frame, name, paint

PATCH = TILE + 2


def window(x: Tensor, w: Tensor, y: Tensor, row: int = 0, column: int = 2) -> Picture:
    """One channel of an image, a filter and a result, with the window of one output."""
    padded = np.pad(x.int().numpy(), 1)
    cells = np.pad(np.ones(x.shape), 1)
    cells[row : row + 3, column : column + 3] *= 2
    chosen = np.zeros(y.shape)
    chosen[row, column] = 1

    drawing, (left, middle, right) = figure(3.0, columns=3, width_ratios=[7, 3, 5])
    paint(left, cells, [IDLE, PALE, SKY], padded, first=-1)
    frame(left, row - 1, column - 1, 3, 3)
    name(left, "the image x", "column (pixels)", "row (pixels)")
    paint(middle, np.zeros((3, 3)), [ORANGE], w.int().numpy())
    name(middle, "the filter w", "tap s", "tap r")
    paint(right, chosen, [PALE, BLUE], y.int().numpy())
    name(right, "the result y", "column (pixels)", "row (pixels)")
    key(drawing, {IDLE: "padding", SKY: "a window", BLUE: "its output"})
    return Picture.of(
        drawing,
        f"An image in a ring of zeros, a 3x3 filter and the result. The window around pixel "
        f"({row}, {column}), multiplied tap by tap with the filter, adds up to "
        f"{y[row, column]:g}.",
    )


def halo() -> Picture:
    """How often a block loads each pixel of one channel, in steps 1 and 2."""
    loads = np.zeros((PATCH, PATCH), dtype=int)
    for r, s in itertools.product(range(3), repeat=2):
        loads[r : r + TILE, s : s + TILE] += 1
    cells = np.pad(np.ones((TILE, TILE)), 1)

    drawing, panels = figure(3.7, columns=2)
    for step, (axes, counts) in enumerate(zip(panels, (loads, loads.clip(max=1)), strict=True), 1):
        paint(axes, cells, [ORANGE, PALE], counts, first=-1)
        name(axes, f"step {step}: {counts.sum()} loads", "column (pixels)", "row (pixels)")
    key(drawing, {PALE: f"the block's tile of {TILE}×{TILE}", ORANGE: "its halo"})
    return Picture.of(
        drawing,
        f"A tile of {TILE}x{TILE} pixels in a halo one pixel wide. Step 1 loads a pixel up to "
        f"nine times, {loads.sum()} loads in all. Step 2 loads each of the {loads.size} once.",
    )


def sliding(output: int = 3) -> Picture:
    """The products of one row of the filter, grouped as steps 3 and 4 take them."""
    products = [(column + s, column) for column in range(TILE) for s in range(3)]
    pixel = output + 1
    turns = {
        "step 3: an output takes three pixels": [p for p in products if p[1] == output],
        "step 4: a pixel goes to three outputs": [p for p in products if p[0] == pixel],
    }
    drawing, panels = figure(2.1, columns=2, sharey=True)
    for axes, (title, turn) in zip(panels, turns.items(), strict=True):
        for place, column in products:
            now = (place, column) in turn
            colour, width = (ORANGE, 2.5) if now else (GREY, 0.6)
            axes.plot([place - 1, column], [1, 0], color=colour, lw=width, zorder=1 + now)
        axes.plot(np.arange(PATCH) - 1, [1] * PATCH, "s", color=SKY, markersize=13)
        axes.plot(range(TILE), [0] * TILE, "o", color=BLUE, markersize=13)
        axes.set(xticks=np.arange(PATCH) - 1, ylim=(-0.25, 1.25))
        axes.set_yticks([0, 1], ["sums", "patch"])
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        name(axes, title, "column (pixels)")
    return Picture.of(
        drawing,
        f"{PATCH} pixels above {TILE} sums, joined by {len(products)} products. Step 3 takes the "
        "products sum by sum, and step 4 pixel by pixel.",
    )
