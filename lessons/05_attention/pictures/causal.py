"""Pictures for the causal ladder."""

import heapq
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from hpclab.course.display import Picture
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, IDLE, INK, ORANGE, SKY, figure

from ..ladders.forward import KEYS
from ..ladders.work import LADDER_SHAPE
from .grids import count_cells, paint

QUERIES, WARP_QUERIES = 128, 32
H100_PLACES = 2 * 132  # the blocks that it holds at once


def patches(*steps: str, length: int = 1024) -> Picture:
    """What each warp does with each tile of keys, by the conditions in these steps' kernels."""
    top, first_key = np.mgrid[:length:WARP_QUERIES, :length:KEYS]
    before_end = first_key < top // QUERIES * QUERIES + QUERIES
    on_edge = first_key + KEYS - 1 > top
    states = {
        "mask": np.full(top.shape, 2),
        "skip": 2 * before_end,
        "edge_only": before_end * (1 + on_edge),
    }
    drawing, panels = figure(3.7, columns=len(steps), sharey=True)
    findings = []
    for axes, step in zip(panels, steps, strict=True):
        cells = states[step]
        paint(axes, cells, [IDLE, SKY, ORANGE], WARP_QUERIES, KEYS)
        axes.plot([0, length], [0, length], color=INK, linewidth=1)
        ticks = range(0, length + 1, 2 * QUERIES)
        axes.set(xlabel="key", xticks=ticks, yticks=ticks, aspect="equal")
        computed, compared = (cells > 0).mean(), (cells > 1).mean()
        findings.append(f"{step}: {computed:.0%} computed, {compared:.0%} compared")
        headline(axes, findings[-1])
    panels[0].set_ylabel("query")
    meanings = {ORANGE: "computed, and compared score by score", SKY: "computed", IDLE: "skipped"}
    if "edge_only" not in steps:
        del meanings[SKY]
    key(drawing, meanings)
    return Picture.of(
        drawing,
        f"The scores of {length} tokens and their diagonal, with a cell for each warp and turn. "
        f"{'; '.join(findings)}.",
    )


def _start_in_order(turns: Sequence[int], places: int) -> np.ndarray:
    """Each block's place and starting time, if it takes the first place that falls free."""
    free, starts = [(0, place) for place in range(places)], []
    for count in turns:
        time, place = free[0]
        starts.append((place, time))
        heapq.heapreplace(free, (time + count, place))
    return np.array(starts)


def schedule(places: int = H100_PLACES) -> Picture:
    """A model of the ladder's grid in two orders, in which every turn takes the same time."""
    _, heads, length = LADDER_SHAPE
    of_a_head = np.arange(QUERIES, length + 1, QUERIES) // KEYS
    orders = {
        "head by head": np.tile(of_a_head, heads),
        "longest first": np.repeat(of_a_head[::-1], heads),
    }
    drawing, panels = figure(3.6, columns=2, sharex=True, sharey=True)
    findings = []
    for axes, (title, turns) in zip(panels, orders.items(), strict=True):
        place, start = _start_in_order(turns.tolist(), places).T
        ends = np.zeros(places)
        np.maximum.at(ends, place, start + turns)
        rank = np.lexsort((np.arange(places), -ends)).argsort()
        axes.barh(rank[place], turns, 1, start, align="edge", color=np.where(start, BLUE, SKY))
        axes.set(xlabel="time (turns of a block's loop)", ylim=(places, 0))
        findings.append(f"{title}: ends after {ends.max():.0f} turns")
        headline(axes, findings[-1])
    panels[0].set_ylabel("place for a block, the busiest first")
    key(drawing, {SKY: "a block that starts at once", BLUE: "blocks that wait for a place"})
    return Picture.of(
        drawing, f"A model of {len(turns)} blocks on {places} places. {'; '.join(findings)}."
    )


def bands(weights: Mapping[str, Tensor]) -> Picture:
    """The keys that have a weight, in some [queries, keys] matrices."""
    drawing, panels = figure(2.0, columns=len(weights), sharey=True)
    findings = []
    for axes, (title, matrix) in zip(panels, weights.items(), strict=True):
        seen = (matrix > 0).cpu().numpy()
        paint(axes, seen, [IDLE, BLUE])
        count_cells(axes.xaxis, seen.shape[1], 5)
        count_cells(axes.yaxis, seen.shape[0], 5)
        axes.set(xlabel="key", aspect="equal")
        headline(axes, title)
        first, *_, last = np.flatnonzero(seen[-1])
        findings.append(f"{title}: keys {first} to {last}")
    panels[0].set_ylabel("query")
    return Picture.of(
        drawing, f"The keys that each query sees. For the last query, {'; '.join(findings)}."
    )
