"""What the lesson's pictures share: boxes, the three matrices of a product, and timelines."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.patches import Rectangle

from hpclab.course.plots import GREY, INK

PALE = "#F1F3F4"

Span = tuple[float, float, str, str]  # start, length, label and colour


def box(
    axes: Any, row: float, column: float, height: float, width: float, fill: str, **style: Any
) -> None:
    style = {"edgecolor": "white", "linewidth": 0.6, **style}
    axes.add_patch(Rectangle((column, row), width, height, facecolor=fill, **style))


def write(axes: Any, row: float, column: float, text: object, **style: Any) -> None:
    style = {"ha": "center", "va": "center_baseline", "fontsize": 8, "color": INK} | style
    axes.text(column, row, text, **style)


def matrix(axes: Any, rows: int, columns: int, tick: int, down: str, across: str) -> None:
    """Axes on which element (row, column) is a unit square, with row 0 at the top."""
    axes.set(xlim=(0, columns), ylim=(rows, 0), aspect="equal", facecolor=PALE)
    axes.set(xticks=range(0, columns + 1, tick), yticks=range(0, rows + 1, tick))
    axes.set_xlabel(across, fontsize=9)
    axes.set_ylabel(down, fontsize=9)
    axes.tick_params(length=2, labelsize=8)
    axes.spines[:].set_visible(False)


def timeline(axes: Any, rows: Mapping[str, Sequence[Span]], end: float) -> None:
    for row, spans in enumerate(rows.values()):
        for start, length, label, colour in spans:
            box(axes, row - 0.4, start, 0.8, length, colour, linewidth=1)
            if start + length <= end:
                write(axes, row, start + length / 2, label)
    axes.set(xlim=(0, end), ylim=(len(rows) - 0.4, -0.6), xticks=[])
    axes.set_yticks(range(len(rows)), list(rows), fontsize=9)
    axes.tick_params(length=0)
    axes.spines["left"].set_visible(False)
    axes.spines["bottom"].set_color(GREY)
