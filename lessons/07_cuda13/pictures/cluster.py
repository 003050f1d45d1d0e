"""Pictures for the ladder of the wide softmax."""

from collections.abc import Mapping, Sequence
from typing import Any

from hpclab.course.display import Picture
from hpclab.course.plots import BLUE, GREY, INK, ORANGE, SKY, figure


def exchange(blocks: int = 8, shown: int = 2) -> Picture:
    """A row cut among the blocks of a cluster, and what one of them needs from the others."""
    drawing, axes = figure(2.7)
    for rank in range(blocks):
        axes.bar(rank, 0.5, 1, 2.3, color=BLUE if rank == shown else SKY, edgecolor="white")
        axes.bar(rank, 1.0, 0.84, 0.9, color="white", edgecolor=BLUE if rank == shown else GREY)
        axes.text(rank, 1.65, f"rank {rank}", ha="center", va="center", fontsize=9, color=INK)
        axes.text(rank, 1.15, "max, sum", ha="center", va="center", fontsize=8, color=INK)
        axes.annotate("", (rank, 1.9), (rank, 2.3), arrowprops={"arrowstyle": "->", "color": INK})
        if rank != shown:
            bend = f"arc3,rad={0.3 if rank < shown else -0.3}"
            arrow = {"arrowstyle": "->", "color": ORANGE, "connectionstyle": bend}
            axes.annotate("", (shown, 0.88), (rank, 0.88), arrowprops=arrow)
    labels = {2.55: "one row,\nin DRAM", 1.4: "blocks, on\nseveral SMs", 0.45: "8 bytes\nfrom each"}
    axes.set_yticks(list(labels), labels.values(), fontsize=9)
    axes.set(xticks=[], ylim=(-0.1, 2.9))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return Picture.of(
        drawing,
        f"A row in {blocks} parts. Each block of a cluster holds one part, and gets the maximum "
        "and the sum of every other part from that part's block.",
    )


def widths(findings: Mapping[str, Sequence[Mapping[str, Any]]], origin: str) -> Picture:
    """The study `cluster_widths`."""
    drawing, panels = figure(3.8, columns=len(findings), sharey=True, origin=origin)
    words = []
    for axes, (operator, rows) in zip(panels, findings.items(), strict=True):
        sizes = [f"{row['width']:,}" for row in rows]
        for name, colour in ("without", GREY), ("with clusters", BLUE):
            speeds = [row["bytes"] / row["us"][name] / 1e3 for row in rows]
            axes.plot(speeds, "o-", color=colour, label=name)
            words.append(f"{operator} {name}: {', '.join(f'{speed:.0f}' for speed in speeds)}")
        axes.set_xticks(range(len(rows)), sizes, rotation=45, ha="right", fontsize=8)
        axes.set_title(operator, loc="left", fontsize=11)
        axes.set_xlabel("elements in a row (bfloat16)")
    panels[0].set(ylabel="useful bytes moved (GB/s)", ylim=(0, None))
    panels[0].legend(frameon=False, loc="lower left", fontsize=9)
    return Picture.of(drawing, f"GB/s at widths {'; '.join(sizes)}. {'. '.join(words)}.")
