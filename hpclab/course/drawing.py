"""What the lessons' pictures share: titles, keys, and grids of coloured cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Findings = Sequence[Mapping[str, Any]]  # the rows of a study


def headline(axes: Any, text: str) -> None:
    axes.set_title(text, loc="left", fontsize=10)


def key(drawing: Any, meanings: Mapping[str, str]) -> None:
    """Say what each colour means, under the whole figure."""
    from matplotlib.patches import Patch

    marks = [Patch(facecolor=colour, label=meaning) for colour, meaning in meanings.items()]
    drawing.legend(
        handles=marks, loc="outside lower center", ncols=len(marks), frameon=False, fontsize=9
    )


def paint(
    axes: Any,
    cells: np.ndarray,
    colours: Sequence[str],
    height: int = 1,
    width: int = 1,
    rule: float = 0.5,
    corner: float = 0,
) -> None:
    """Each cell has the colour of that number, and covers `height` by `width` units of the axes.

    Row 0 is at the top, and both axes start at `corner`. `rule` is the lines' width.
    """
    from matplotlib.colors import ListedColormap

    rows, columns = cells.shape
    along, down = corner + width * np.arange(columns + 1), corner + height * np.arange(rows + 1)
    scale = {"cmap": ListedColormap(colours), "vmin": 0, "vmax": len(colours)}
    axes.pcolormesh(along, down, cells, edgecolors="white", linewidth=rule, **scale)
    axes.set_ylim(down[-1], down[0])
    axes.spines[:].set_visible(False)
