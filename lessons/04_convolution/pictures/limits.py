"""The bytes that each way of convolving moves, counted by hand."""

from collections.abc import Mapping

from hpclab.course.display import Picture
from hpclab.course.drawing import key
from hpclab.course.plots import BLUE, INK, ORANGE, figure


def traffic(ways: Mapping[str, str], **sizes: float) -> Picture:
    """The tensors that each way moves, in order, and the bytes of each for an element of x.

    In "x>v v>y", one kernel reads x and writes v, and the next reads v and writes y.
    """
    drawing, axes = figure(1.35 + 0.45 * len(ways))
    totals = {}
    for row, (way, kernels) in enumerate(ways.items()):
        end = 0.0
        for kernel in kernels.split():
            start = end
            for tensors, colour in zip(kernel.split(">"), (BLUE, ORANGE), strict=True):
                for tensor in tensors.split(","):
                    size = sizes[tensor]
                    bar = axes.barh(row, size, 0.7, left=end, color=colour, edgecolor="white")
                    ink = "white" if colour == BLUE else INK
                    axes.bar_label(bar, [tensor], label_type="center", color=ink, fontsize=9)
                    end += size
            axes.barh(row, end - start, 0.7, left=start, fill=False, edgecolor=INK, lw=1.3)
        axes.text(end, row, f"  {end:g}", va="center")
        totals[way] = end
    axes.set_yticks(range(len(ways)), list(ways))
    axes.set(xlabel="bytes for each element of x, counted by hand (a frame is a kernel)")
    axes.set_xlim(0, 1.07 * max(totals.values()))
    axes.invert_yaxis()
    key(drawing, {BLUE: "read", ORANGE: "written"})
    counts = "; ".join(f"{way} {total:g}" for way, total in totals.items())
    return Picture.of(drawing, f"Bytes read and written for each element of x: {counts}.")
