"""Pictures for the decoding ladder."""

from collections.abc import Sequence

import numpy as np

from hpclab.course.display import Picture
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, GREEN, IDLE, INK, ORANGE, PINK, SKY, figure

from ..ladders.decode import GROUP, PAGE, WARPS
from .grids import count_cells, paint, write

HEADS, TURN = 32, WARPS * 8  # query heads, and the keys of a block's turn in steps 1 to 3
# The heads of a block, and the splits that the launch gives an H100.
GRIDS = {"block_a_head": (1, 1), "split_keys": (1, 8), "shared_keys": (GROUP, 33)}


def shares(*steps: str, keys: int = 3072, heads: int = 3 * GROUP) -> Picture:
    """The scores of the first block in a corner of the problem, by these steps' loops."""
    head, turn = np.mgrid[:heads, : keys // TURN]
    drawing, panels = figure(2.8, columns=len(steps), sharey=True)
    findings = []
    for axes, step in zip(panels, steps, strict=True):
        together, splits = GRIDS[step]
        same_bytes = (head < GROUP) & (turn % splits == 0)
        paint(axes, same_bytes * np.where(head < together, 1, 2), [IDLE, BLUE, ORANGE], width=TURN)
        axes.hlines(range(GROUP, heads, GROUP), 0, keys, INK, linewidth=0.6)
        count_cells(axes.yaxis, heads, GROUP)
        axes.set(xlabel="key", xticks=range(0, keys + 1, 1024))
        headline(axes, f"{step}: {HEADS // together * splits} blocks")
        readers = f"{GROUP // together} block{'s' * (together < GROUP)}"
        findings.append(f"{step}: {HEADS // together * splits} blocks, each key read by {readers}")
    panels[0].set_ylabel(f"query head, in groups of {GROUP}")
    key(drawing, {BLUE: "the first block", ORANGE: "other blocks, which load the same bytes"})
    return Picture.of(drawing, f"Query heads against keys. {'; '.join(findings)}.")


def packs() -> Picture:
    """Which of four lanes holds each column of a key: in `mma`'s B, and after a load of a pack."""
    columns = np.arange(32)
    holders = {"as ldmatrix deals them": columns % 8 // 2, "as 16-byte loads do": columns // 8}
    drawing, panels = figure(1.7, rows=2, sharex=True)
    for axes, (title, lanes) in zip(panels, holders.items(), strict=True):
        paint(axes, lanes[None], [SKY, ORANGE, GREEN, PINK])
        write(axes, lanes[None], fontsize=9, color=INK)
        axes.set_yticks([0.5], [title])
        axes.tick_params(length=0)
    headline(panels[0], "the lane that holds each column of one key")
    count_cells(panels[1].xaxis, len(columns), 4)
    panels[1].set_xlabel("column (2 bytes each)")
    return Picture.of(
        drawing,
        "32 columns of a key, shared by four lanes. ldmatrix deals them out two at a time. Loads "
        "of 16 bytes give each lane eight neighbours. Either way, each column has one lane.",
    )


def pages(lengths: Sequence[int] = (70, 20, 41), capacity: int = 10 * PAGE) -> Picture:
    """Three caches that have grown side by side, with room reserved for each and in pages."""
    colours = [IDLE, "white", SKY, ORANGE, GREEN]  # reserved, free, and then the sequences
    reserved = np.zeros((len(lengths), capacity), int)
    paged = np.ones(reserved.size, int)
    tables: list[list[int]] = [[] for _ in lengths]
    for token in range(max(lengths)):
        for sequence, table in enumerate(tables):
            if token < lengths[sequence]:
                if token % PAGE == 0:
                    table.append(sum(map(len, tables)))
                    paged[PAGE * table[-1] :][:PAGE] = 0
                reserved[sequence, token] = paged[PAGE * table[-1] + token % PAGE] = 2 + sequence

    drawing, panels = figure(2.6, rows=2, sharex=True)
    layouts = {f"room for {capacity} tokens each": reserved, f"pages of {PAGE}": paged}
    for axes, (title, cells) in zip(panels, layouts.items(), strict=True):
        paint(axes, cells.reshape(1, -1), colours, rule=0)
        size = PAGE if cells is paged else capacity
        axes.vlines(range(0, cells.size + 1, size), 0, 1, INK, linewidth=0.6, clip_on=False)
        axes.spines[["top", "bottom"]].set_visible(True)
        axes.set_yticks([])
        headline(axes, f"{title}: {(cells != 1).sum()} places taken for {sum(lengths)} tokens")
    for page in range(paged.size // PAGE):
        panels[1].text(PAGE * (page + 0.5), 0.5, page, ha="center", va="center", fontsize=8)
    panels[1].set_xlabel("place in memory (tokens)")
    meanings = {colours[2 + index]: f"pages {table}" for index, table in enumerate(tables)}
    key(drawing, meanings | {IDLE: "taken, but empty"})
    return Picture.of(
        drawing,
        f"Three sequences of {sum(lengths)} tokens in all. Reserved in advance they take "
        f"{reserved.size} places, and in pages {(paged != 1).sum()}. Their tables are {tables}.",
    )
