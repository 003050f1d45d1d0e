"""Pictures for the gradients."""

import itertools
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from hpclab.course.display import Picture
from hpclab.course.drawing import key
from hpclab.course.fingerprints import planned_launches
from hpclab.course.ladder import Ladder
from hpclab.course.lessons import Lesson
from hpclab.course.plots import BLUE, GREEN, IDLE, ORANGE, SKY, figure

from ..ladders.backward import WEIGHT_GRADIENT
from ..ladders.implicit import IMPLICIT, SHAPE
from .drawing import PALE, frame, name, paint


def flipped() -> Picture:
    """The tap through which one input pixel reaches each output."""
    numbers = torch.arange(1.0, 10.0).view(1, 1, 3, 3)
    x = torch.zeros(1, 1, 5, 5)
    x[0, 0, 2, 2] = 1
    reached = F.conv2d(x, numbers, padding=1)[0, 0].round().int().numpy() - 1
    colours = [IDLE, ORANGE, SKY]

    drawing, (left, middle, right) = figure(2.9, columns=3, width_ratios=[3, 5, 5])
    taps = np.arange(9).reshape(3, 3)
    paint(left, 1 + (taps > 0), colours, taps)
    name(left, "the filter's taps", "tap s", "tap r")
    paint(middle, x[0, 0].numpy(), [IDLE, BLUE])
    frame(middle, 2, 2, 3, 3, ORANGE)
    name(
        middle, "a pixel of x, and the\nwindow of output (3, 3)", "column (pixels)", "row (pixels)"
    )
    paint(right, np.sign(reached) + 1, colours, np.where(reached < 0, "", reached.astype(str)))
    name(right, "the tap through which it\nreaches each output", "column (pixels)", "row (pixels)")
    return Picture.of(
        drawing,
        "A filter's taps are numbered 0 to 8. One pixel reaches the nine outputs around it "
        f"through the taps {reached[1:4, 1:4].tolist()}: the filter, turned by half a turn.",
    )


def phases(side: int = 8) -> Picture:
    """How many taps meet each input pixel of a 3x3 layer with a stride of 2."""
    dy, w = torch.ones(1, 1, side // 2 + 1, side // 2 + 1), torch.ones(1, 1, 3, 3)
    met = F.conv_transpose2d(dy, w, stride=2, padding=1)
    counts = met[0, 0, :side, :side].round().int().numpy()
    odd = np.arange(side) % 2
    colours = [PALE, SKY, GREEN, BLUE]
    drawing, axes = figure(3.3)
    paint(axes, 2 * odd[:, None] + odd, colours, counts)
    name(axes, "how many taps meet each pixel of x", "column (pixels)", "row (pixels)")
    parities = itertools.product(("even", "odd"), repeat=2)
    labels = [f"{row} row, {column} column" for row, column in parities]
    key(drawing, dict(zip(colours, labels, strict=True)))
    return Picture.of(
        drawing,
        "With a stride of 2, the pixels fall into four interleaved phases, which meet "
        f"{', '.join(map(str, counts[:2, :2].flat))} taps.",
    )


def _grid(ladder: Ladder, step: str) -> tuple[int, int, int]:
    lesson = Lesson(Path(__file__).parents[1])
    return planned_launches(lesson, ladder.work, ladder.step(step))[0].grid


def shares() -> Picture:
    """The part of the matrix of windows that each block gathers, from the launches' grids."""
    images, channels, _, height, width = SHAPE
    pixels, depth = images * height * width, 9 * channels
    across, _, splits = _grid(WEIGHT_GRADIENT, "split")
    cuts = {
        "forward": (_grid(IMPLICIT, "indices")[0], 1),
        "dw, step 1": (1, _grid(WEIGHT_GRADIENT, "pixels_as_k")[0]),
        "dw, step 2": (splits, across),
    }
    drawing, panels = figure(3.9, columns=3, sharey=True)
    for axes, (title, (down, along)) in zip(panels, cuts.items(), strict=True):
        axes.set(facecolor=PALE, xlim=(0, depth), ylim=(pixels, 0), xticks=[0, depth // 2, depth])
        axes.hlines(np.linspace(0, pixels, down + 1), 0, depth, "white", lw=min(0.8, 60 / down))
        axes.vlines(np.linspace(0, depth, along + 1), 0, pixels, "white", lw=0.8)
        top, left = down // 3 * pixels / down, along // 3 * depth / along
        corners = [left, left + depth / along]
        axes.fill_between(corners, top, top + pixels / down, color=BLUE, zorder=3)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        name(axes, f"{title}: {down * along} blocks", "column (taps × channels)")
    panels[0].set_ylabel("row (pixels)", fontsize=9)
    counts = "; ".join(f"{title}, {down} by {along}" for title, (down, along) in cuts.items())
    return Picture.of(
        drawing, f"The matrix of windows, cut into the blocks' shares, with one marked: {counts}."
    )
