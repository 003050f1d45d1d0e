"""A picture for the ladder of attention's backward pass."""

from typing import Any, NamedTuple

from hpclab.course.display import Picture
from hpclab.course.plots import BLUE, IDLE, INK, ORANGE, figure

from ..ladders.attention_backward import KEYS, QUERIES, work

OWNERS = (BLUE, ORANGE)
GAP = 36  # between matrices, in elements


class Matrix(NamedTuple):
    name: str
    rows: int
    columns: int
    in_registers: bool = False
    cut: str = ""  # "rows" or "columns", if each warpgroup uses only its half


def _products() -> list[tuple[Matrix, Matrix, Matrix]]:
    """Each as its result and its two operands, in the order of the formulas."""
    d = work.D

    def owned(name: str, columns: int, in_registers: bool = True) -> Matrix:
        return Matrix(name, KEYS, columns, in_registers, "rows")

    return [
        (owned("sᵀ", QUERIES), owned("k", d, False), Matrix("qᵀ", d, QUERIES)),
        (owned("dpᵀ", QUERIES), owned("v", d, False), Matrix("doutᵀ", d, QUERIES)),
        (owned("dv", d), owned("pᵀ", QUERIES), Matrix("dout", QUERIES, d)),
        (owned("dk", d), owned("dsᵀ", QUERIES), Matrix("q", QUERIES, d)),
        (
            Matrix("dq", QUERIES, d, True, "columns"),
            Matrix("ds", QUERIES, KEYS),
            Matrix("k", KEYS, d, cut="columns"),
        ),
    ]


def _draw(axes: Any, matrix: Matrix, left: float) -> None:
    name, rows, columns, in_registers, cut = matrix
    height, width = rows / (1 + (cut == "rows")), columns / (1 + (cut == "columns"))
    for owner, colour in enumerate(OWNERS if cut else (INK,)):
        x = left + owner * width * (cut == "columns")
        y = owner * height * (cut == "rows") - rows / 2
        fill, edge = (colour, "white") if in_registers else (IDLE, colour)
        inset = 0 if in_registers else 1.5
        size = height - 2 * inset, width - 2 * inset
        axes.bar(x + inset, *size, y + inset, align="edge", color=fill, edgecolor=edge, lw=1.2)
    middle = left + columns / 2
    axes.text(middle, -rows / 2 - 5, name, ha="center", va="bottom", fontsize=10)
    axes.text(middle, rows / 2 + 6, f"{rows}×{columns}", ha="center", va="top", fontsize=8)


def five_products() -> Picture:
    """One turn's products, to scale: who holds each matrix, and where."""
    from matplotlib.patches import Patch

    drawing, axes = figure(5.6)
    axes.remove()
    *panels, spare = drawing.subplots(3, 2).flat
    for axes, matrices in zip(panels, _products(), strict=True):
        left = 0
        signs = "+=" if matrices[0].name in ("dv", "dk") else "=", "@", ""
        for matrix, sign in zip(matrices, signs, strict=True):
            _draw(axes, matrix, left)
            left += matrix.columns + GAP
            axes.text(left - GAP / 2, 0, sign, ha="center", va="center", fontsize=9)
        axes.set(xlim=(-8, 3 * KEYS + 2 * GAP + 8), ylim=(92, -96), aspect="equal")
        axes.axis("off")
    marks = []
    for owner, colour in enumerate(OWNERS):
        marks.append(Patch(facecolor=colour, label=f"in the registers of warpgroup {owner}"))
    for owner, colour in enumerate(OWNERS):
        label = f"in shared memory, read by warpgroup {owner}"
        marks.append(Patch(facecolor=IDLE, edgecolor=colour, label=label))
    marks.append(Patch(facecolor=IDLE, edgecolor=INK, label="in shared memory, read by both"))
    spare.legend(handles=marks, loc="center", frameon=False, fontsize=9)
    spare.axis("off")
    return Picture.of(
        drawing,
        "The five products of a turn. In four, each of two warpgroups has the 64 rows of its own "
        "keys, and the results of the first two are the register operands of the next two. The "
        "fifth, dq, sums over all keys: both read all of ds from shared memory, and each finds "
        "half of the columns.",
    )
