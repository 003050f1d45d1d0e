"""ResNet-50's layers beside cuDNN."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hpclab.course.display import Picture, Table
from hpclab.course.drawing import Findings
from hpclab.course.plots import BLUE, GREY, INK, ORANGE, figure
from hpclab.course.roofs import recorded_roofs

IMAGES, ELEMENT_BYTES = 128, 2


def _label(layer: Mapping[str, Any]) -> str:
    stride = f", stride {layer['stride']}" if layer["stride"] > 1 else ""
    sizes = "{taps}×{taps}, {channels} to {filters}, {side}×{side}".format_map(layer)
    return sizes + stride


def _needed_bytes(layer: Mapping[str, Any]) -> float:
    """A 1x1 filter with a stride skips some of its input."""
    image = IMAGES * layer["channels"] * layer["side"] ** 2 * ELEMENT_BYTES
    skipped = 1 - 1 / layer["stride"] ** 2 if layer["taps"] == 1 else 0
    return float(layer["bytes"] - skipped * image)


def layers(findings: Findings, origin: str) -> Picture:
    """The study `resnet50`, with the limit that the roofline sets each layer."""
    roofs, rows = recorded_roofs(), np.arange(len(findings))
    ours, theirs = (np.array([each["us"][who] for each in findings]) for who in ("hpclab", "cudnn"))
    memory = np.array([_needed_bytes(each) for each in findings]) / roofs.memory / 1e6
    arithmetic = np.array([each["flops"] for each in findings]) / roofs.mma_sync / 1e6
    right = 1.1 * ours.max()

    drawing, axes = figure(7.6, origin=origin)
    axes.barh(rows - 0.19, ours, 0.38, color=BLUE, label="hpclab")
    axes.barh(rows + 0.19, theirs, 0.38, color=GREY, label="cuDNN")
    by_memory = memory > arithmetic
    style = {"linestyle": "", "markeredgecolor": INK, "markersize": 5}
    limits = {"limit: memory": (memory, by_memory, "o", ORANGE)}
    limits["limit: mma.sync"] = arithmetic, ~by_memory, "D", "white"
    for label, (times, binds, marker, colour) in limits.items():
        if roofs.gpu in origin:  # they are no limits for another GPU's times
            axes.plot(times[binds], rows[binds], marker=marker, color=colour, label=label, **style)
    for row, speed in enumerate(theirs / ours):
        axes.text(1.02 * right, row, f"{speed:.2f}×", va="center", fontsize=9)
        if theirs[row] > right:
            beyond = f"this bar goes on to {theirs[row]:.0f} µs"
            axes.text(0.97 * right, row + 0.45, beyond, ha="right", va="top", fontsize=9)
    axes.text(1.02 * right, -1, "speed", va="center", fontsize=9)
    axes.set_yticks(rows, map(_label, findings), fontsize=8)
    axes.set(xlim=(0, right), ylim=(len(rows) - 0.4, -0.6))
    axes.set(xlabel=f"time (µs), for {IMAGES} images in bfloat16, NHWC")
    axes.set_ylabel("filter, channels in and out, and the input's size")
    axes.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1), fontsize=9)
    times = "; ".join(
        f"{_label(each)}: {mine:.0f} and {peer:.0f}"
        for each, mine, peer in zip(findings, ours, theirs, strict=True)
    )
    return Picture.of(drawing, f"Microseconds of hpclab and cuDNN in ResNet-50's layers. {times}.")


def totals(findings: Findings, origin: str) -> Table:
    """The same study, with each layer counted as often as the network has it."""
    kinds = {
        "the stem, 7×7": (7,),
        "3×3": (3,),
        "1×1": (1,),
        "all but the stem": (1, 3),
        "all": (1, 3, 7),
    }
    rows: list[list[str | float]] = []
    for kind, taps in kinds.items():
        chosen = [each for each in findings if each["taps"] in taps]
        ours, theirs = (
            sum(each["count"] * each["us"][who] for each in chosen) for who in ("hpclab", "cudnn")
        )
        rows.append([kind, sum(each["count"] for each in chosen), ours, theirs])
        rows[-1].append(f"{theirs / ours:.2f}×")
    return Table(["kind", "layers", "hpclab µs", "cuDNN µs", "speed"], rows, origin)
