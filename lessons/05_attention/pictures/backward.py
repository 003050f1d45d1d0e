"""Pictures for the backward ladder."""

import numpy as np

from hpclab.course.display import Picture
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, IDLE, INK, ORANGE, SKY, figure

from ..ladders.backward import KEPT, STREAMED
from .grids import paint


def sums(atomics: bool, length: int = 768, block: int = 2, turn: int = 13) -> Picture:
    """The tiles of scores whose products go into the same rows of a gradient."""
    of_keys = np.zeros((length // STREAMED, length // KEPT))
    of_keys[:, block] = 1
    of_keys[turn, block] = 2
    drawing, (left, right) = figure(3.7, columns=2, sharey=True)
    colours = [IDLE, SKY, BLUE, ORANGE]
    paint(left, of_keys, colours, STREAMED, KEPT)
    headline(left, "by_keys: dk and dv sum down a column")
    middle, arrow = KEPT * (block + 0.5), {"arrowstyle": "->", "color": INK}
    left.annotate("", (middle, length), (middle, 0), arrowprops=arrow)
    meanings = {SKY: "one block's tiles", BLUE: "one turn of its loop"}
    if atomics:
        of_keys[turn] = np.where(of_keys[turn], 2, 3)
        paint(right, of_keys, colours, STREAMED, KEPT)
        headline(right, "by_keys: dq sums across the blocks")
        meanings[ORANGE] = "other blocks, which add to the same rows of dq"
        second = "Each of its tiles adds to rows of dq to which every other block adds too."
    else:
        paint(right, of_keys.T, colours, KEPT, STREAMED)
        headline(right, "by_queries: dq sums along a row")
        right.annotate("", (length, middle), (0, middle), arrowprops=arrow)
        second = "A block of the second kernel walks along a row of tiles, and sums dq."
    for axes in left, right:
        ticks = range(0, length + 1, KEPT)
        axes.set(xlabel="key", xticks=ticks, yticks=ticks, aspect="equal")
    left.set_ylabel("query")
    key(drawing, meanings)
    first = "A block that keeps keys walks down a column of tiles, and sums dk and dv."
    return Picture.of(drawing, f"The matrix of scores, twice. {first} {second}")
