"""Pictures for the forward ladder's first two steps."""

from collections.abc import Sequence

import numpy as np

from hpclab.course.display import Picture
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, IDLE, ORANGE, SKY, figure

from ..ladders.work import D
from .grids import paint

TILE = 32  # queries of a block, and keys of a turn, in steps 1 and 2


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
