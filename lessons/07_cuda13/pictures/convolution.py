"""Pictures for the convolution ladder."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpclab.course.display import Picture, Table
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, INK, ORANGE, figure

from ..ladders.convolution import PORTABLE

GRIDS = PORTABLE.load("pictures/drawing.py")
PASSES = {"forward": (BLUE, "o"), "data gradient": (ORANGE, "s"), "weight gradient": (GREEN, "D")}

Findings = Sequence[Mapping[str, Any]]


def walk(tap: tuple[int, int] = (0, 2), first: int = 12, count: int = 16) -> Picture:
    """The pixels of two padded images that one im2col copy takes: `tap` of `count` windows."""
    height, width = 4, 5
    kinds = np.pad(np.ones((2, height, width), int), ((0, 0), (1, 1), (1, 1)))
    lines = np.full(kinds.shape, "", object)
    images, rows, columns = np.unravel_index(first + np.arange(count), (2, height, width))
    taken = images, rows + tap[0], columns + tap[1]
    kinds[taken] += 2
    lines[taken] = np.arange(count)

    colours = [IDLE, GRIDS.PALE, ORANGE, BLUE]
    drawing, panels = figure(3.5, columns=2, sharey=True)
    for image, axes in enumerate(panels):
        GRIDS.paint(axes, kinds[image], colours, lines[image], first=-1)
        GRIDS.name(axes, f"image {image}", "x", "" if image else "y")
    GRIDS.frame(panels[images[0]], rows[0] - 1, columns[0] - 1, 3, 3)
    meanings = "padding", "image", "a line of zeros", "a line of channels"
    GRIDS.key(drawing, dict(zip(colours, meanings, strict=True)))
    return Picture.of(
        drawing,
        f"One im2col copy takes the tap in row {tap[0]} and column {tap[1]} of {count} windows. "
        "The first window is framed, and each pixel has the number of its line in shared memory. "
        f"The run wraps round the rows and into the next image, and {(kinds == 2).sum()} of its "
        "lines are padding.",
    )


def patch(taps: Sequence[int] = (0, 1, 5), height: int = 4) -> Picture:
    """The lines of a patch that each tap's descriptor names, for a tile of `height` by 8 pixels."""
    lines = np.arange((height + 2) * 10).reshape(-1, 10)
    drawing, panels = figure(2.5, columns=len(taps), sharey=True)
    starts = []
    for axes, tap in zip(panels, taps, strict=True):
        row, column = divmod(tap, 3)
        starts.append(start := int(lines[row, column]))
        read = start + 10 * np.arange(height)[:, None] + np.arange(8)
        GRIDS.paint(axes, np.isin(lines, read), [GRIDS.PALE, BLUE], lines, first=-1, fontsize=7)
        GRIDS.name(
            axes, f"tap ({row}, {column}): from line {start}", "x", "" if starts[1:] else "y"
        )
    GRIDS.key(drawing, {GRIDS.PALE: "the patch, a line a pixel", BLUE: "what the wgmma reads"})
    return Picture.of(
        drawing,
        f"A patch of {height + 2} by 10 pixels, numbered by their lines in shared memory. Each tap "
        f"reads {height} groups of 8 lines, 10 lines apart. These taps start at lines {starts}.",
    )


def _label(layer: Mapping[str, Any]) -> str:
    stride = f", stride {layer['stride']}" if layer["stride"] > 1 else ""
    return "{taps}×{taps}, {channels} to {filters}, {side}×{side}".format_map(layer) + stride


def _speed(row: Mapping[str, Any]) -> float:
    return float(row["us"]["cudnn"] / row["us"]["hpclab"])


def layers(findings: Findings, origin: str) -> Picture:
    """The rows of the studies `resnet_layers` and `resnet_gradients`, in one list."""
    labels = list(dict.fromkeys(map(_label, findings)))
    drawing, axes = figure(7.2, origin=origin)
    axes.axvline(1, color=INK, linewidth=1)
    for shift, (name, (colour, marker)) in enumerate(PASSES.items(), -1):
        rows = [each for each in findings if each["pass"] == name]
        places = [labels.index(_label(each)) + 0.25 * shift for each in rows]
        axes.plot([*map(_speed, rows)], places, marker, color=colour, markersize=4.5, label=name)
    axes.set_xscale("log")
    ticks = [0.5, 0.8, 1, 1.2, 1.5, 2, 3, 4, 6]
    low, high = axes.get_xlim()
    axes.set_xticks(ticks, [f"{each}×" for each in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    for row in range(0, len(labels), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=IDLE, linewidth=0, zorder=0)
    axes.grid(axis="x", color=GREY, linewidth=0.3)
    axes.set(xlim=(min(low, 0.78), high), ylim=(len(labels) - 0.4, -0.6))
    axes.set_xlabel("speed: cuDNN's time over hpclab's, for 128 images in bfloat16, NHWC")
    axes.set_ylabel("filter, channels in and out, and the input's size")
    axes.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), fontsize=9)
    speeds = "; ".join(
        f"{label}: " + ", ".join(f"{_speed(r):.2f}" for r in findings if _label(r) == label)
        for label in labels
    )
    return Picture.of(drawing, f"Speed beside cuDNN of each pass in ResNet-50's layers. {speeds}.")


def totals(findings: Findings, origin: str) -> Table:
    """The same rows. A time counts a shape as often as the network has it, and the rest once."""
    rows: list[list[str | float]] = []
    for name in PASSES:
        every = [each for each in findings if each["pass"] == name]
        inner = [each for each in every if each["channels"] > 3]
        for kind, chosen in [("all but the stem", inner), ("all", every)][: 1 + (inner != every)]:
            ours, theirs = (
                sum(each["count"] * each["us"][who] for each in chosen)
                for who in ("hpclab", "cudnn")
            )
            speeds = [*map(_speed, chosen)]
            ratios = theirs / ours, statistics.geometric_mean(speeds), min(speeds)
            lost = f"{sum(speed < 1 for speed in speeds)} of {len(speeds)}"
            rows.append([name, kind, ours, theirs, *(f"{each:.2f}×" for each in ratios), lost])
    columns = ["pass", "layers", "hpclab µs", "cuDNN µs", "speed", "geometric mean", "least"]
    return Table([*columns, "shapes lost"], rows, origin)
