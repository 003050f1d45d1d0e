"""Pictures for attention's forward pass on Hopper."""

import heapq
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from hpclab.course.display import Picture, Table, number
from hpclab.course.plots import BLUE, GREEN, IDLE, INK, ORANGE, PEER_NAMES, SKY, figure

Events = Mapping[str, Sequence[int]]

_MASKS = {"forward": "no mask", "causal": "causal"}
_TITLES = {"producer": "2. producer", "overlap": "3. overlap", "turns": "4. turns"}


def cycles_a_tile(consumers: Sequence[Events]) -> float:
    """The median turn of the loop, in one step of the study `attention_timeline`."""
    starts = (itertools.pairwise(each["scores_started"]) for each in consumers)
    return statistics.median(b - a for pairs in starts for a, b in pairs)


def softmaxes(findings: Mapping[str, Sequence[Events]], origin: str) -> Table:
    """The study `attention_timeline`: how long a softmax is, and how much of it both are in one."""
    rows: list[list[str | float]] = []
    for step, consumers in findings.items():
        ours, theirs = ([*zip(each["scored"], each["weighed"], strict=True)] for each in consumers)
        lengths = [end - begin for begin, end in ours + theirs]
        both = sum(max(min(b, d) - max(a, c), 0) for a, b in ours for c, d in theirs)
        cycles = round(cycles_a_tile(consumers)), round(statistics.median(lengths))
        rows.append([_TITLES[step], *cycles, f"{2 * both / sum(lengths):.0%}"])
    return Table(["step", "cycles a tile", "cycles a softmax", "both in it at once"], rows, origin)


def timeline(
    findings: Mapping[str, Sequence[Events]],
    origin: str,
    steps: Sequence[str] = tuple(_TITLES),
    first: int = 12,
    cycles: int = 9000,
) -> Picture:
    """The study `attention_timeline`, for so many cycles from the `first` turn of the loop on."""
    drawing, _ = figure(1.1 + 1.45 * len(steps), rows=len(steps), origin=origin, sharex=True)
    panels = drawing.axes
    bars = {
        "scores": ("scores_started", "scored", BLUE, -0.27),
        "weighted sums, until waited for": ("sums_started", "summed", SKY, 0.0),
        "softmax": ("scored", "weighed", ORANGE, 0.27),
    }
    words = []
    for axes, step in zip(panels, steps, strict=True):
        consumers = findings[step]
        zero = min(each["scores_started"][first] for each in consumers)
        for lane, events in enumerate(consumers):
            for label, (begin, end, colour, shift) in bars.items():
                spans = [(a - zero, b - a) for a, b in zip(events[begin], events[end], strict=True)]
                across = lane + shift - 0.125, 0.25
                axes.broken_barh(spans, across, color=colour, label=None if lane else label)
        words.append(f"{_TITLES[step]}: {cycles_a_tile(consumers):,.0f} cycles a tile")
        axes.set_title(words[-1], loc="left", fontsize=10)
        axes.set_yticks([0, 1], ["consumer 0", "consumer 1"])
        axes.set(xlim=(0, cycles), ylim=(1.5, -0.5))
        axes.axhline(0.5, color=IDLE, linewidth=1)
    panels[-1].set_xlabel("cycles")
    marks, labels = panels[0].get_legend_handles_labels()
    drawing.legend(marks, labels, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return Picture.of(
        drawing,
        "Timelines of two consumers. In step 2 each does one thing at a time. From step 3 on it "
        f"starts both products before its softmax. Step {'. Step '.join(words)}.",
    )


def schedule(blocks: int = 4, heads: int = 3, tiles: int = 6) -> Picture:
    """Causal jobs on a small GPU. A job's length is the tiles of keys that it sees."""
    in_order = heads * list(range(1, tiles + 1))
    shares = [in_order[block::blocks] for block in range(blocks)]
    drawn: list[list[int]] = [[] for _ in range(blocks)]
    free = [(0, block) for block in range(blocks)]
    for length in sorted(in_order, reverse=True):
        time, block = heapq.heappop(free)
        drawn[block].append(length)
        heapq.heappush(free, (time + length, block))

    plans = {"equal shares, in order": shares, "from a counter, longest first": drawn}
    drawing, panels = figure(2.4, columns=2, sharex=True, sharey=True)
    words = []
    for axes, (title, plan) in zip(panels, plans.items(), strict=True):
        for block, jobs in enumerate(plan):
            for length, end in zip(jobs, itertools.accumulate(jobs), strict=True):
                axes.barh(block, length, 0.8, end - length, color=SKY, edgecolor="white")
                axes.text(end - length / 2, block, length, ha="center", va="center", size=8)
        last = max(map(sum, plan))
        axes.axvline(last, color=INK, linestyle="--", linewidth=1)
        words.append(f"{title}: ends at {last}")
        axes.set_title(words[-1], loc="left", fontsize=10)
        axes.set_xlabel("time, in tiles of keys")
    panels[0].set_yticks(range(blocks), [f"block {block}" for block in range(blocks)])
    panels[0].invert_yaxis()
    return Picture.of(
        drawing,
        f"{heads * tiles} jobs of 1 to {tiles} tiles on {blocks} blocks. {'; '.join(words)}.",
    )


def speeds(findings: Mapping[str, Sequence[Mapping[str, Any]]], origin: str) -> Picture:
    """The study `attention_lengths`."""
    colours = {"hpclab": BLUE, "flash2": ORANGE, "cudnn": GREEN}
    drawing, panels = figure(3.6, columns=len(findings), origin=origin, sharey=True)
    words = []
    for axes, (kind, rows) in zip(panels, findings.items(), strict=True):
        lengths = [row["length"] for row in rows]
        words.append(_MASKS[kind].capitalize())
        for rival in rows[0]["us"]:
            rates = [row["flops"] / row["us"][rival] / 1e6 for row in rows]
            label = PEER_NAMES.get(rival, rival)
            axes.plot(lengths, rates, "o-", color=colours[rival], markersize=4, label=label)
            words.append(f"{label} {', '.join(map(number, rates))}")
        axes.set_xscale("log", base=2)
        axes.set_xticks(lengths[::2], [f"{length:,}" for length in lengths[::2]])
        axes.set_xlabel("tokens in a sequence")
        axes.set_title(_MASKS[kind], loc="left", fontsize=10)
        axes.grid(axis="y", color=IDLE)
    panels[0].set(ylabel="useful arithmetic (TFLOP/s)", ylim=(0, None))
    panels[0].legend(frameon=False, fontsize=9, loc="lower right")
    return Picture.of(
        drawing, f"TFLOP/s at {lengths[0]} tokens and each doubling. {'. '.join(words)}."
    )


def leads(findings: Mapping[str, Sequence[Mapping[str, Any]]], origin: str) -> Table:
    """The same study: our least and our greatest speed beside each peer."""
    table: list[list[str | float]] = []
    for peer, (kind, rows) in itertools.product(("flash2", "cudnn"), findings.items()):
        by_speed = sorted((row["us"][peer] / row["us"]["hpclab"], row["length"]) for row in rows)
        (least, length), (greatest, _) = by_speed[0], by_speed[-1]
        table.append([PEER_NAMES[peer], _MASKS[kind], f"{least:.2f}×", length, f"{greatest:.2f}×"])
    return Table(["peer", "mask", "least speed", "at tokens", "greatest speed"], table, origin)
