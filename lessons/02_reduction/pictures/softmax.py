"""Pictures for the Softmax ladder."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hpclab.course.display import Picture
from hpclab.course.drawing import Findings, paint
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, INK, ORANGE, PEER_NAMES, SKY, figure

PACK = 8  # bfloat16 elements in one load
WARP = 32


def first_load() -> Picture:
    """The packs that one warp's first load reads, in steps 1 and 2."""
    drawing, panels = figure(2.9, columns=2)
    lanes = np.arange(WARP)
    places: dict[str, Any] = {"a thread a row": (lanes, 0), "a block a row": (0, lanes)}
    for axes, (title, place) in zip(panels, places.items(), strict=True):
        cells = np.zeros((36, 48))
        cells[place] = 1
        paint(axes, cells, [IDLE, BLUE], rule=0.3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xlabel="pack within the row (16 bytes each)", ylabel="row")
    return Picture.of(
        drawing,
        "A corner of the matrix, twice. With a thread a row, a warp's first load takes the first "
        "pack of 32 different rows. With a block a row, it takes 32 neighbouring packs of one row.",
    )


def recurrence(values: Sequence[float]) -> Picture:
    """The running maximum and sum over some values. Each bar shows what is kept and what is new."""
    maxima = np.maximum.accumulate(values)
    fresh = np.exp(np.asarray(values) - maxima)
    sums = np.array([np.exp(np.asarray(values[: i + 1]) - m).sum() for i, m in enumerate(maxima)])
    steps = np.arange(1, len(values) + 1)

    drawing, (top, bottom) = figure(4.2, rows=2, sharex=True)
    top.step(steps, maxima, where="mid", color=ORANGE, label="the maximum so far, $m_i$")
    top.plot(steps, values, "o", color=BLUE, label="$x_i$")
    top.set(ylabel="value")
    bottom.bar(steps, sums - fresh, color=SKY, label="kept: $s_{i-1} e^{m_{i-1} - m_i}$")
    bottom.bar(steps, fresh, bottom=sums - fresh, color=BLUE, label="new: $e^{x_i - m_i}$")
    bottom.set(xlabel="element $i$", ylabel="the sum so far, $s_i$", xticks=steps)
    for axes in top, bottom:
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
    return Picture.of(
        drawing,
        "Values with their running maximum, above bars of the running sum. The sum grows while "
        "the maximum stands, and the part kept from before shrinks each time the maximum rises.",
    )


def teams(width: int = 128) -> Picture:
    """Which of a block's threads hold anything of rows this wide, in steps 4 and 5."""
    packs = width // PACK
    team = packs // 2
    threads = np.arange(256)
    blocks = {
        "256 threads a row": np.where(threads < packs, 1, 0),
        f"{team} threads a row, with two packs each": 1 + threads // team % 2,
    }
    drawing, panels = figure(2.0, columns=2)
    for axes, (title, cells) in zip(panels, blocks.items(), strict=True):
        paint(axes, cells.reshape(-1, WARP), [IDLE, BLUE, SKY], rule=0.3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xlabel="lane", ylabel="warp")
    return Picture.of(
        drawing,
        f"256 threads on rows of {width} elements. With one row for them all, {packs} threads hold "
        f"data and the rest are idle. In teams of {team}, all hold data, of {256 // team} rows.",
    )


def _gbps(findings: Findings, name: str) -> list[float]:
    return [each["bytes"] / each["us"][name] / 1e3 for each in findings]


def _in_words(findings: Findings, labels: Mapping[str, str]) -> str:
    widths = ", ".join(str(each["width"]) for each in findings)
    speeds = (
        f"{label}: {', '.join(f'{speed:.0f}' for speed in _gbps(findings, name))}"
        for name, label in labels.items()
    )
    return f"GB/s of softmax at widths {widths}. {'. '.join(speeds)}."


def steps_by_width(findings: Findings, origin: str, last: str = "teams") -> Picture:
    """The study `softmax_steps`, up to the step `last`."""
    names = list(findings[0]["us"])
    names = names[: names.index(last) + 1]
    labels = {name: f"{n}. {name.replace('_', ' ')}" for n, name in enumerate(names, start=2)}
    drawing, axes = figure(3.4, origin=origin)
    places = np.arange(len(findings))
    for index, (name, colour) in enumerate(zip(names, (GREY, ORANGE, SKY, BLUE), strict=False)):
        shifted = places + 0.21 * (index - (len(names) - 1) / 2)
        bars = axes.bar(shifted, _gbps(findings, name), 0.2, color=colour, label=labels[name])
        axes.bar_label(bars, fmt="{:,.0f}", fontsize=7, color=INK)
    axes.set_xticks(places, [f"{each['width']:,}" for each in findings])
    axes.set(xlabel="elements in a row", ylabel="useful bytes moved (GB/s)")
    axes.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1), fontsize=9)
    return Picture.of(drawing, _in_words(findings, labels))


def widths(findings: Findings, origin: str) -> Picture:
    """The study `softmax_widths`."""
    labels = {name: PEER_NAMES.get(name, name) for name in findings[0]["us"]}
    sizes = [each["width"] for each in findings]
    drawing, axes = figure(3.9, origin=origin)
    for (name, label), colour in zip(labels.items(), (BLUE, ORANGE, GREEN), strict=False):
        axes.plot(range(len(sizes)), _gbps(findings, name), "o-", color=colour, label=label)
    axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes], rotation=45, ha="right")
    axes.set(xlabel="elements in a row (bfloat16)", ylabel="useful bytes moved (GB/s)")
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", color=IDLE)
    axes.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), fontsize=9)
    return Picture.of(drawing, _in_words(findings, labels))
