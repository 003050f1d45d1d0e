"""What the lesson's pictures share: grids of coloured cells, with words and numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpclab.course import drawing


def paint(
    axes: Any,
    cells: np.ndarray,
    colours: Sequence[str],
    height: int = 1,
    width: int = 1,
    rule: float = 0.5,
) -> None:
    """The course's grid, with smaller numbers on its axes."""
    drawing.paint(axes, cells, colours, height, width, rule)
    axes.tick_params(labelsize=9)


def write(axes: Any, words: np.ndarray, **style: Any) -> None:
    """A word in the middle of each cell."""
    for (row, column), word in np.ndenumerate(words):
        axes.text(column + 0.5, row + 0.5, word, ha="center", va="center_baseline", **style)


def count_cells(axis: Any, count: int, step: int = 1) -> None:
    """Number an axis at the middles of its cells."""
    numbers = range(0, count, step)
    axis.set_ticks([number + 0.5 for number in numbers], map(str, numbers))
