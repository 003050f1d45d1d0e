"""One look for every plot, and the plot of a ladder."""

from collections.abc import Collection, Sequence
from typing import Any

from hpclab.course.display import Picture
from hpclab.course.ladder import Step
from hpclab.course.recordings import OUTDATED, Recording
from hpclab.runtime.extras import require

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, SKY, PINK = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
)
GREY, INK, IDLE = "#9AA0A6", "#202124", "#ECEFF1"
PALETTE = (BLUE, ORANGE, GREEN, RED, SKY, PINK)

PEER_NAMES = {
    "eager": "PyTorch",
    "compile": "torch.compile",
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "flash2": "FlashAttention-2",
    "tinygemm": "PyTorch's tinygemm",
    "limit": "reading the weights",
}


def figure(
    height: float = 3.6, *, rows: int = 1, columns: int = 1, origin: str = "", **options: Any
) -> tuple[Any, Any]:
    """A figure and its axes. `origin`, where the figures came from, goes underneath."""
    module = require("matplotlib.figure", "Drawing a plot", "course")
    drawing = module.Figure(figsize=(8, height), layout="constrained", facecolor="white")
    axes = drawing.subplots(rows, columns, **options)
    for each in drawing.axes:
        each.spines[["top", "right"]].set_visible(False)
        each.set_prop_cycle(color=PALETTE)
        each.set_axisbelow(True)
    if origin:
        drawing.supxlabel(origin, x=0.99, ha="right", fontsize=8, color="#5F6368")
    return drawing, axes


def ladder_plot(
    recording: Recording, outdated: Collection[str] = (), steps: Sequence[Step] = ()
) -> Picture:
    """Each step's speed beside its peers': in TFLOP/s, or in GB/s beside the memory's limit."""
    data = recording.data
    if "flops" in data and (peer := recording.fastest_peer):
        rate, unit, what = recording.tflops, recording.unit, "useful arithmetic"
        limit, ceiling = PEER_NAMES[peer], rate(data["peers"][peer]["us"])
    else:
        rate, unit, what = recording.gbps, "GB/s", "useful bytes moved"
        limit, ceiling = "a plain copy", data["ceiling_gbps"]

    def text(speed: float) -> str:
        return f"{speed:,.{int(unit != 'GB/s' and speed < 100)}f}"

    bars, numbers = [], {step.name: step.number for step in steps}
    for index, step in enumerate(data["steps"], start=1):
        final = step["name"] == "final"
        number = numbers.get(step["name"]) or index
        label = "hpclab" if final else f"{number}. {step['name'].replace('_', ' ')}"
        label += f" ({OUTDATED})" if step["name"] in outdated else ""
        bars.append((label, rate(step["us"]), BLUE if final else SKY))
    for name, timed in data["peers"].items():
        bars.append((PEER_NAMES[name], rate(timed["us"]), GREY))
    labels, speeds, colours = zip(*bars, strict=True)

    drawing, axes = figure(1.5 + 0.33 * len(bars), origin=recording.origin)
    axes.barh(labels, speeds, color=colours, height=0.7)
    axes.axvline(ceiling, color=RED, linestyle="--", linewidth=1)
    right = max(ceiling, *speeds)
    for row, speed in enumerate(speeds):
        axes.text(right * 1.1, row, text(speed), va="center", ha="right", color=INK)
    drawing.suptitle(data["work"], x=0.01, ha="left", fontsize=11)
    axes.set_title(f"{limit}: {text(ceiling)} {unit}", loc="right", fontsize=9, color=RED)
    axes.set(xlabel=f"{what} ({unit})", xlim=(0, right * 1.11))
    axes.invert_yaxis()
    figures = "; ".join(f"{label} {text(speed)}" for label, speed, _ in bars)
    return Picture.of(drawing, f"Bar chart of {unit} for {data['work']}: {figures}.")
