"""Pictures and tables for the studies of shape."""

from collections.abc import Sequence
from typing import Any

import torch

from hpclab.course.display import Picture, Table
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, GREEN, GREY, ORANGE, SKY, figure
from hpclab.ops.gemm import mma
from hpclab.runtime import target_of

from .drawing import box, write

Race = dict[str, Any]


def _rate(race: Race, name: str) -> float:
    return race["flops"] / race["us"][name] / 1e6


def sizes(findings: dict[str, list[Race]], origin: str) -> Picture:
    """The plot of the study `sizes`: rates above, and their ratio below."""
    drawing, grid = figure(4.6, rows=2, columns=2, origin=origin, height_ratios=(2, 1), sharex=True)
    said = []
    for (top, bottom), (dtype, races) in zip(grid.T, findings.items(), strict=True):
        sides = [race["shape"][0] for race in races]
        for name, label, colour in ("cublas", "cuBLAS", GREY), ("hpclab", "this lesson", BLUE):
            rates = [_rate(race, name) for race in races]
            top.semilogx(sides, rates, "o-", color=colour, label=label, base=2, markersize=4)
        shares = [100 * race["us"]["cublas"] / race["us"]["hpclab"] for race in races]
        bottom.plot(sides, shares, "o-", color=BLUE, markersize=4)
        bottom.axhline(100, color=GREY)
        ticks = [side for side in sides if side.bit_count() == 1]
        bottom.set_xticks(ticks, map(str, ticks))
        bottom.set(xlabel="m = n = k", ylabel="% of cuBLAS", ylim=(0, 1.15 * max(100, *shares)))
        top.set(ylabel="TFLOP/s", ylim=(0, None))
        headline(top, dtype)
        pairs = (f"{side}: {share:.0f}%" for side, share in zip(sides, shares, strict=True))
        said.append(f"In {dtype}, {', '.join(pairs)}")
    grid[0, 0].legend(frameon=False, loc="lower right")
    return Picture.of(drawing, f"Speed beside cuBLAS's, by size. {'. '.join(said)}.")


def tiles(findings: dict[str, Any], origin: str) -> Picture:
    """The races of the study `tiles`."""
    races, names = findings["races"], list(findings["tilings"])
    drawing, all_axes = figure(2.9, columns=len(races), origin=origin, sharey=True)
    said = []
    for axes, race in zip(all_axes, races, strict=True):
        m, n, _ = race["shape"]
        rates = [_rate(race, name) for name in names]
        counts = [m * n // (a * b) for a, b in (findings["tilings"][x]["tile"] for x in names)]
        bars = axes.barh(names, rates, 0.7, color=[BLUE if r == max(rates) else SKY for r in rates])
        axes.bar_label(bars, [f"{count:,} tiles" for count in counts], padding=3, fontsize=8)
        axes.set(xlabel="TFLOP/s", xlim=(0, 1.45 * max(rates)))
        headline(axes, f"bfloat16, {m}³")
        pairs = (f"{name} {rate:.0f}" for name, rate in zip(names, rates, strict=True))
        said.append(f"At {m}: {', '.join(pairs)}")
    all_axes[0].set_ylabel("a block's tile")
    all_axes[0].invert_yaxis()
    return Picture.of(drawing, f"TFLOP/s of each tile size. {'. '.join(said)}.")


def occupancy(findings: dict[str, Any], origin: str) -> Table:
    """What a block of each tiling takes, and how many of them each resource has room for."""
    rows = [
        (
            name,
            each["threads"],
            each["registers"],
            each["shared_memory"] // 1024,
            *(
                each["blocks_by_limit"][limit]
                for limit in ("threads", "registers", "shared memory")
            ),
            f"{each['occupancy_percent']:.1f}%",
        )
        for name, each in findings["tilings"].items()
    ]
    columns = ["tile", "threads", "registers a thread", "shared KB"]
    columns += ["blocks by threads", "by registers", "by shared memory", "occupancy"]
    sm = findings["multiprocessor"]
    note = (
        f"Each of the {findings['multiprocessors']} SMs has room for {sm['threads']:,} threads, "
        f"{sm['registers']:,} registers and {sm['shared_memory'] // 1024} KB."
    )
    return Table(columns, rows, f"{note} {origin}")


def waves(findings: dict[str, Any], origin: str) -> Picture:
    """The plot of the study `waves`."""
    races, wave = findings["races"], findings["tiles_a_wave"]
    tile = "×".join(map(str, findings["tile"]))
    counts = [race["tiles"] for race in races]
    lines = {
        "one tiling": (f"always {tile}", ORANGE),
        "hpclab": ("the library's choice of tile", BLUE),
        "cublas": ("cuBLAS", GREY),
    }
    drawing, axes = figure(3.6, origin=origin)
    for name, (label, colour) in lines.items():
        times = [race["us"][name] for race in races]
        axes.plot(counts, times, "o-", color=colour, label=label, markersize=4)
    for full in range(wave, max(counts) + 1, wave):
        axes.axvline(full, color=GREY, linestyle=":", linewidth=1)
    axes.set_xticks(range(0, max(counts) + 1, wave))
    axes.set(xlabel=f"size of c, in tiles of {tile}", ylabel="time (µs)", ylim=(0, None))
    axes.legend(frameon=False, loc="upper left")
    stairs = ", ".join(f"{race['tiles']}: {race['us']['one tiling']:.0f}" for race in races)
    return Picture.of(drawing, f"Time by tiles, of which a wave has {wave}. In µs, {stairs}.")


def split_k(splits: int = 4) -> Picture:
    """One tile of c, with its sum shared among several blocks."""
    drawing, axes = figure(2.5)
    width = 16 / splits
    for split in range(splits):
        left, middle = split * width, (split + 0.5) * width
        box(axes, 0, left, 1, width, SKY, linewidth=2)
        write(axes, 0.5, middle, f"block {split}", fontsize=9)
        box(axes, 2, middle - 0.5, 1, 1, ORANGE)
        arrow = {"arrowstyle": "->", "color": GREY}
        axes.annotate("", (middle, 2), (middle, 1), arrowprops=arrow)
        axes.annotate("", (7.6 + 0.8 * (split + 0.5) / splits, 4), (middle, 3), arrowprops=arrow)
    box(axes, 4, 7.5, 1, 1, GREEN)
    axes.set(xlim=(0, 16), ylim=(5.1, 0))
    axes.set_yticks([0.5, 2.5, 4.5], ["the range of k", "workspace", "second kernel"])
    axes.xaxis.tick_top()
    axes.set_xticks([0, 16], ["0", "k"])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    key(drawing, {ORANGE: "a tile of partial sums, in float32", GREEN: "the tile of c"})
    alt = f"{splits} blocks each sum a part of k into a tile of their own, and a kernel adds those."
    return Picture.of(drawing, alt)


def splits(findings: Race, origin: str) -> Picture:
    """The plot of the study `splits`."""
    counts, us = findings["splits"], findings["us"]
    times = [us[str(count)] for count in counts]
    drawing, axes = figure(3.4, origin=origin)
    axes.semilogx(counts, times, "o-", color=ORANGE, label="tiles of 64×64", base=2)
    axes.axhline(us["hpclab"], color=BLUE, linewidth=1, label="the library's choice")
    axes.axhline(us["cublas"], color=GREY, linewidth=1, label="cuBLAS")
    axes.set_xticks(counts, [f"{count}\n({count * findings['tiles']:,})" for count in counts])
    axes.set(xlabel="parts of k (and blocks)", ylabel="time (µs)", ylim=(0, None))
    m, n, k = findings["shape"]
    headline(axes, f"bfloat16, m {m}, n {n}, k {k:,}, on {findings['multiprocessors']} SMs")
    axes.legend(frameon=False)
    figures = ", ".join(f"{n}: {time:.0f}" for n, time in zip(counts, times, strict=True))
    others = f"The library takes {us['hpclab']:.0f}, and cuBLAS {us['cublas']:.0f}"
    return Picture.of(drawing, f"Time in µs by the parts of k. {figures}. {others}.")


def choices(shapes: Sequence[tuple[int, int, int]]) -> Table:
    """What the rule of the portable Tensor Core kernel chooses for each (m, n, k)."""
    target = target_of(torch.device("meta"))
    rows = []
    for m, n, k in shapes:
        tiling, parts = mma.choose(1, m, n, k, target)
        rows.append((m, n, k, f"{tiling.m}x{tiling.n}", parts, parts * tiling.tiles(1, m, n)))
    note = f"For a GPU with {target.multiprocessors} SMs."
    return Table(["m", "n", "k", "tile", "parts of k", "blocks"], rows, note)
