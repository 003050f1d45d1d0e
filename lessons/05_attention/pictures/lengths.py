"""Pictures of the studies of the sequence's length."""

from collections.abc import Mapping, Sequence
from typing import Any

from hpclab.course.display import Picture, Table, number
from hpclab.course.drawing import Findings, headline
from hpclab.course.plots import BLUE, GREEN, IDLE, ORANGE, PEER_NAMES, RED, SKY, figure
from hpclab.course.roofs import recorded_roofs

from ..ladders.lengths import FEW_HEADS


def _by_length(axes: Any, findings: Findings, every: int = 1) -> list[int]:
    lengths = [each["length"] for each in findings]
    axes.set_xscale("log", base=2)
    axes.set_xticks(lengths[::every], [f"{length:,}" for length in lengths[::every]], fontsize=9)
    axes.set_xlabel("tokens in a sequence")
    axes.grid(axis="y", color=IDLE)
    return lengths


def _listed(label: str, values: Sequence[float]) -> str:
    return f"{label} {', '.join(map(number, values))}"


def growth(findings: Findings, origin: str) -> Picture:
    """The study `growth`."""
    lines = {
        "score_matrix": ("1. score matrix", ORANGE, "o-"),
        "fused": ("2. fused", SKY, "o-"),
        "final": ("hpclab", BLUE, ".--"),
    }
    measures = {"peak_bytes": ("memory beside the inputs (MB)", 1e6), "us": ("time (ms)", 1e3)}
    drawing, panels = figure(3.5, columns=2, origin=origin)
    words = []
    for axes, (measure, (meaning, unit)) in zip(panels, measures.items(), strict=True):
        lengths = _by_length(axes, findings)
        words.append(meaning.capitalize()[0] + meaning[1:])
        for step, (label, colour, style) in lines.items():
            values = [each[measure][step] / unit for each in findings]
            axes.plot(lengths, values, style, color=colour, label=label)
            words.append(_listed(label, values))
        axes.set(yscale="log", ylabel=meaning)
        axes.yaxis.set_major_formatter("{x:,g}")
    panels[0].legend(frameon=False, fontsize=9)
    headline(panels[0], f"forward, {FEW_HEADS} heads of 128")
    return Picture.of(drawing, f"At {lengths[0]} tokens and each doubling. {'. '.join(words)}.")


def speeds(findings: Mapping[str, Findings], origin: str) -> Picture:
    """The study `lengths`, under the ceiling of `mma.sync` that lesson 03 recorded."""
    ceiling = recorded_roofs().mma_sync
    titles = {"forward": "forward", "causal": "causal", "train": "causal, forward and backward"}
    colours = {"hpclab": BLUE, "flash2": ORANGE, "cudnn": GREEN}
    drawing, panels = figure(3.8, columns=len(titles), origin=origin, sharey=True)
    words = []
    for axes, (kind, title) in zip(panels, titles.items(), strict=True):
        lengths = _by_length(axes, findings[kind], every=2)
        words.append(title.capitalize())
        for rival in findings[kind][0]["us"]:
            rates = [each["flops"] / each["us"][rival] / 1e6 for each in findings[kind]]
            label = PEER_NAMES.get(rival, rival)
            axes.plot(lengths, rates, "o-", color=colours[rival], markersize=4, label=label)
            words.append(_listed(label, rates))
        axes.axhline(ceiling, color=RED, linestyle="--", linewidth=1, label="mma.sync alone")
        headline(axes, title)
    panels[0].set(ylabel="useful arithmetic (TFLOP/s)", ylim=(0, None))
    marks, labels = panels[0].get_legend_handles_labels()
    drawing.legend(marks, labels, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    return Picture.of(
        drawing,
        f"TFLOP/s at {lengths[0]} tokens and each doubling, where mma.sync alone reaches "
        f"{ceiling:.0f}. {'. '.join(words)}.",
    )


def long_sequence(findings: Mapping[str, Any], origin: str) -> Table:
    """The study `long_sequence`."""
    rows: list[list[str | float]] = [
        [PEER_NAMES.get(rival, rival), peak / 1e6, findings["us"][rival] / 1e3]
        for rival, peak in findings["peak_bytes"].items()
    ]
    rows.append(["float32 scores alone would take", findings["score_bytes"] / 1e6, ""])
    return Table(["", "MB beside the inputs", "ms"], rows, f"{findings['work']}. {origin}")
