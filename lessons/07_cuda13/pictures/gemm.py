"""Pictures for the Hopper GEMM ladder."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpclab.course.display import Picture
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, INK, ORANGE, PALETTE, RED, SKY, figure

STAGES = 4


def accumulator(thread: int = 37, columns: int = 64) -> Picture:
    """The sums of one wgmma that `thread` holds, by the formula at the end of step 1."""
    from matplotlib.colors import ListedColormap

    warp, lane = divmod(thread, 32)
    cells = np.repeat(np.arange(64) // 16 % 2, columns).reshape(64, columns)
    for i in range(columns // 2):
        cells[warp * 16 + lane // 4 + i // 2 % 2 * 8, i // 4 * 8 + lane % 4 * 2 + i % 2] = 2
    drawing, axes = figure(4.8)
    colours = ListedColormap([IDLE, "#CFE8F7", RED])
    axes.pcolormesh(cells, cmap=colours, edgecolors="white", lw=0.1)
    axes.set_aspect("equal")
    for each in range(4):
        axes.text(columns + 1, 16 * each + 8, f"warp {each}", va="center", fontsize=9, color=INK)
    axes.set(
        xlabel="column", ylabel="row", xticks=range(0, columns + 1, 8), yticks=range(0, 65, 16)
    )
    axes.set_title(
        f"the {columns // 2} sums of thread {thread}", loc="left", fontsize=11, color=RED
    )
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    return Picture.of(
        drawing,
        f"A 64 by {columns} accumulator. Each warp has 16 rows. Thread {thread} has two rows, 8 "
        "apart, and in each of them a pair of neighbours in every 8 columns.",
    )


def multicast(rows: int = 128, columns: int = 256, depth: int = 64) -> Picture:
    """What each of two blocks fetches from the L2 for a stage, without and with multicast."""
    drawing, panels = figure(3.0, columns=2)
    for axes, shared in zip(panels, (False, True), strict=True):
        for block, colour in enumerate((BLUE, ORANGE)):
            top = depth + 12 + block * rows
            axes.bar(-12 - depth, rows, depth, top, align="edge", color=colour, edgecolor="white")
            axes.bar(0, rows, columns, top, align="edge", color=IDLE, edgecolor="white")
            axes.text(columns / 2, top + rows / 2, f"block {block}", ha="center", color=colour)
            if shared:
                axes.bar(block * columns / 2, depth, columns / 2, align="edge", color=colour)
        if not shared:
            axes.bar(0, depth, columns, align="edge", color=BLUE, hatch="//", edgecolor=ORANGE)
        axes.text(-18 - depth, depth + 12 + rows, "A", ha="right", va="center")
        axes.text(columns + 6, depth / 2, "B", va="center")
        kib = (rows + columns // (1 + shared)) * depth * 2 // 1024
        how = "each fetches half of B's tile" if shared else "both fetch B's tile"
        axes.set_title(f"{how}: {kib} KiB a block", fontsize=10)
        axes.set_aspect("equal")
        axes.invert_yaxis()
        axes.axis("off")
    return Picture.of(
        drawing,
        "Two blocks, one above the other, need different tiles of A and the same tile of B. "
        "Without multicast both fetch all of B's tile. With it, each fetches a half for both.",
    )


def timeline(findings: Mapping[str, Any], origin: str, tiles: int = 2) -> Picture:
    """The study `timeline`: the first tiles of block 0, with a lane for each stage of the ring."""
    a_tile = findings["steps_a_tile"]
    steps = range(tiles * a_tile)
    drawing, axes = figure(3.9, origin=origin)

    def span(lane: int, start: int, end: int, colour: str, text: str = "") -> None:
        ink = "white" if colour == BLUE else INK
        axes.barh(lane, end - start, 0.7, start, color=colour, edgecolor="white", lw=0.5)
        axes.text((start + end) / 2, lane, text, ha="center", va="center", fontsize=7, color=ink)

    for step in steps:
        landed, lane = findings["landed"][step], step % STAGES
        span(lane, findings["asked"][step], landed, ORANGE)
        span(lane, landed, max(done[step] for done in findings["done"]), SKY, str(step % a_tile))
    for consumer, (issued, done) in enumerate(
        zip(findings["issued"], findings["done"], strict=True)
    ):
        for step in steps:  # a batch cannot start before the one ahead of it has ended
            start = max(issued[step], done[step - 1] if step else 0)
            span(STAGES + consumer, start, done[step], BLUE, str(step % a_tile))
        for tile in range(tiles):
            last = done[(tile + 1) * a_tile - 1]
            span(STAGES + consumer, last, findings["stored"][consumer][tile], GREEN)
    legend = {"loading": ORANGE, "full": SKY, "multiplying this step of K": BLUE, "storing": GREEN}
    for label, colour in legend.items():
        axes.fill([], [], color=colour, label=label)
    axes.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1), fontsize=9)
    lanes = [f"stage {stage}" for stage in range(STAGES)] + ["consumer 0", "consumer 1"]
    axes.set_yticks(range(len(lanes)), lanes)
    axes.set_xlabel("cycles since the first load was asked for")
    axes.invert_yaxis()

    done = findings["done"][0]
    step_cycles = statistics.median(b - a for a, b in itertools.pairwise(done))
    storing = findings["stored"][0][0] - done[a_tile - 1]
    return Picture.of(
        drawing,
        f"A timeline of {tiles} tiles. Four stages take turns to load while both consumers "
        f"multiply. A step of K takes about {step_cycles:,.0f} cycles. The first store takes "
        f"{storing:,}, and the next tile's first stages fill meanwhile.",
    )


def transformers(findings: Sequence[Mapping[str, Any]], origin: str) -> Picture:
    """The study `transformers`."""
    drawing, axes = figure(4.4, origin=origin)
    layers = itertools.groupby(findings, lambda row: f"{row['layer']}, {row['n']}x{row['k']}")
    speeds: list[float] = []
    for (label, rows), colour, marker in zip(layers, PALETTE, "osD^vP", strict=True):
        tokens, ratios = zip(
            *((r["m"], r["cublas_us"] / r["hpclab_us"]) for r in rows), strict=True
        )
        axes.plot(tokens, ratios, marker=marker, ms=5, lw=1, color=colour, label=label)
        speeds += ratios
    beyond = [row["cublas_us"] / row["hpclab_us"] for row in findings if row["m"] > 16]
    summary = (
        f"{len(speeds)} shapes: geometric mean {statistics.geometric_mean(speeds):.2f}, "
        f"lowest {min(speeds):.2f}. Past 16 tokens: {statistics.geometric_mean(beyond):.2f}"
    )
    axes.axhline(1, color=GREY, linestyle="--", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="tokens (M)", ylabel="cuBLAS's time over ours")
    axes.set_xticks(tokens, [f"{m:,}" for m in tokens])
    ticks = [0.7, 0.8, 0.9, 1, 1.2, 1.5, 2]
    axes.set_yticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_title(f"linear, bfloat16. {summary}", loc="left", fontsize=10)
    axes.legend(frameon=False, fontsize=8, title="layer, and its weights' shape", title_fontsize=8)
    return Picture.of(drawing, f"The speed of hpclab.linear relative to cuBLAS on {summary}.")
