"""What the lesson's pictures share: grids whose cells are centred on whole numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpclab.course import drawing
from hpclab.course.plots import BLUE, GREEN, INK, RED

PALE = "#CDE8F8"


def paint(
    axes: Any,
    cells: ArrayLike,
    colours: Sequence[str],
    labels: ArrayLike | None = None,
    first: int = 0,
    fontsize: float = 9,
) -> None:
    """A grid in which each cell has the colour of that number. Its axes count from `first`."""
    from matplotlib.ticker import MaxNLocator

    cells = np.asarray(cells, dtype=int)
    drawing.paint(axes, cells, colours, rule=0.6, corner=first - 0.5)
    axes.set_aspect("equal")
    axes.tick_params(length=0, labelsize=8)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(12, integer=True))
    if labels is None:
        return
    for (row, column), label in np.ndenumerate(np.asarray(labels)):
        ink = "white" if colours[cells.item(row, column)] in (BLUE, GREEN, RED) else INK
        place = column + first, row + first
        axes.text(*place, label, ha="center", va="center_baseline", color=ink, fontsize=fontsize)


def frame(axes: Any, top: float, left: float, rows: int, columns: int, colour: str = INK) -> None:
    """A line around the cells from (top, left) on."""
    from matplotlib.patches import Rectangle

    style: dict[str, Any] = {"fill": False, "edgecolor": colour, "lw": 1.8, "clip_on": False}
    axes.add_patch(Rectangle((left - 0.5, top - 0.5), columns, rows, zorder=3, **style))


def name(axes: Any, title: str, along: str = "", down: str = "") -> None:
    drawing.headline(axes, title)
    axes.set_xlabel(along, fontsize=9)
    axes.set_ylabel(down, fontsize=9)


key = drawing.key
