"""Pictures for the limit, and for the forward ladder's first two steps."""

from collections.abc import Mapping, Sequence

import numpy as np

from hpclab.course.display import Picture
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, GREY, IDLE, INK, ORANGE, SKY, figure
from hpclab.course.roofs import recorded_roofs

from ..ladders.work import D
from .grids import paint

TILE = 32  # queries of a block, and keys of a turn, in steps 1 and 2


def roofline(intensities: Mapping[str, float]) -> Picture:
    """Lesson 01's roofline and lesson 03's ceiling, as recorded, with these intensities marked."""
    recorded = recorded_roofs()
    bandwidth, origin = recorded.memory, recorded.origin
    roofs = {
        "float32 on the CUDA cores": (recorded.cuda_cores, GREY),
        "bfloat16 with mma.sync": (recorded.mma_sync, BLUE),
    }
    drawing, axes = figure(3.6, origin=origin)
    marks = np.array(list(intensities.values()))
    for label, (peak, colour) in reversed(roofs.items()):
        corners = np.array([2, peak / bandwidth, 8192])
        axes.loglog(corners, np.minimum(corners * bandwidth, peak), color=colour)
        axes.loglog(marks, np.minimum(marks * bandwidth, peak), "o", color=colour)
        words = f"{label}: {peak:.0f} TFLOP/s"
        axes.text(marks.max() / 1.1, 1.2 * peak, words, ha="right", color=INK)
    for label, intensity in intensities.items():
        highest = min(intensity * bandwidth, max(peak for peak, _ in roofs.values()))
        axes.vlines(intensity, 4, highest, ORANGE, "--", linewidth=1, zorder=0)
        words = f"{label}:\nat most {highest:.0f} TFLOP/s"
        axes.text(intensity / 1.08, 5, words, ha="right", multialignment="right")
    axes.text(2.2, 45, f"memory: {1e3 * bandwidth:,.0f} GB/s")
    axes.set(xlabel="intensity (operations a byte)", ylabel="rate (TFLOP/s)", ylim=(4, 1400))
    allowed = "; ".join(
        f"{label}, {min(intensity * bandwidth, peak):.0f} TFLOP/s for {roof}"
        for label, intensity in intensities.items()
        for roof, (peak, _) in roofs.items()
    )
    return Picture.of(drawing, f"A roofline with two roofs. It allows: {allowed}.")


def tiles(fused: bool, length: int = 512, block: int = 5, turn: int = 9) -> Picture:
    """One head, to scale, and what one block works on in one turn of its loop."""
    count, across = length // TILE, D // TILE
    drawing, panels = figure(3.5, columns=5, width_ratios=[D, D, length, D, D])
    rows = {"q": block, "k": turn, "scores": block, "v": turn, "out": block}
    for axes, (title, row) in zip(panels, rows.items(), strict=True):
        if title == "scores":
            cells = np.full((count, count), 0 if fused else 1)
            cells[row, turn] = 3
            axes.set(xlabel="key", ylabel="query", xticks=range(0, length + 1, D))
        else:
            cells = np.full((count, across), 2)
            cells[row] = 3
            axes.set(xlabel="column", ylabel="key" if title in "kv" else "query", xticks=[0, D])
        paint(axes, cells, [IDLE, ORANGE, SKY, BLUE], TILE, TILE)
        axes.set(aspect="equal", yticks=range(0, length + 1, D) if title == "q" else [])
        headline(axes, title)
    scores = {IDLE: "never stored"} if fused else {ORANGE: "in global memory, float32"}
    key(drawing, {SKY: "in global memory, bfloat16", **scores, BLUE: "one block, in one turn"})
    fate = "Only that tile of the scores exists" if fused else "All the scores are in global memory"
    return Picture.of(
        drawing,
        f"Four thin matrices, q, k, v and out, and a large square of scores. A block works on "
        f"{TILE} rows of each thin one, and on a {TILE} by {TILE} tile of the square. {fate}.",
    )


def rescaling(scores: Sequence[Sequence[float]]) -> Picture:
    """One query's weights after each tile of its scores."""
    drawing, panels = figure(2.7, columns=len(scores), sharey=True, sharex=True)
    largest, weights = -np.inf, np.zeros(0)
    factors = []
    for turn, (axes, tile) in enumerate(zip(panels, scores, strict=True)):
        before, largest = largest, max(largest, *tile)
        shrink, fresh = np.exp(before - largest), np.exp(np.asarray(tile) - largest)
        old = np.arange(len(weights))
        axes.bar(old, weights, color=ORANGE)
        axes.bar(old, weights * shrink, color=SKY)
        axes.bar(len(weights) + np.arange(len(tile)), fresh, color=BLUE)
        weights = np.concatenate([weights * shrink, fresh])
        headline(axes, f"tile {turn}: m = {largest:g}" + f", shrink = {shrink:.2f}" * (turn > 0))
        axes.set(xlabel="key", xticks=range(0, len(scores) * len(tile), len(tile)))
        factors.append(f"{shrink:.2f}")
    panels[0].set_ylabel("weight, $e^{s - m}$")
    key(drawing, {BLUE: "this tile", SKY: "earlier tiles", ORANGE: "what shrinking took away"})
    return Picture.of(
        drawing,
        "Bars of one query's weights after each tile of keys. All the earlier weights shrink by "
        f"one factor when the maximum rises. The factors are {', '.join(factors[1:])}.",
    )
