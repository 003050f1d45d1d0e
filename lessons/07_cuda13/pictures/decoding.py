"""The pictures of decoding: how fast tokens come, and where a step's time goes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpclab.course import recordings
from hpclab.course.display import Picture
from hpclab.course.lessons import Lesson
from hpclab.course.plots import BLUE, GREY, INK, ORANGE, RED, figure


def recorded_row() -> dict[str, Any]:
    """The yardstick's row `llama-decode`, from the recording that the study comes from."""
    recording = recordings.replayed(Lesson(Path(__file__).parents[1]), "llama_decoding")
    return recording.data["yardstick"][0]


def tokens_a_second(row: Mapping[str, Any], origin: str) -> Picture:
    """The yardstick's row `llama-decode`."""
    ways = [
        ("transformers", row["beside"]["eager"], GREY),
        ("torch.compile, in a graph", row["beside"]["compile"], GREY),
        ("hpclab, from Python", row["beside"]["no graph"], BLUE),
        ("hpclab, in a graph", row["us"], BLUE),
        ("hpclab with int4, in a graph", row["beside"]["int4"], BLUE),
    ]
    names, times, colours = zip(*ways, strict=True)
    rates, limit = [1e6 / us for us in times], 1e6 / row["peers"]["limit"]
    drawing, axes = figure(2.8, origin=origin)
    bars = axes.barh(names, rates, 0.65, color=colours)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9, color=INK)
    axes.axvline(limit, color=RED, linestyle="--", linewidth=1)
    title = f"reading the bfloat16 weights: {limit:,.0f} tokens/s"
    axes.set_title(title, loc="right", fontsize=9, color=RED)
    axes.set_xlabel("tokens/s")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    figures = ", ".join(f"{name} {rate:,.0f}" for name, rate in zip(names, rates, strict=True))
    return Picture.of(drawing, f"Tokens a second: {figures}. The limit is {title}.")


def parts_of_a_step(parts: Sequence[Mapping[str, Any]], gbps: float, origin: str) -> Picture:
    """The study `llama_decoding`, given the bandwidth in the yardstick's row."""
    names = [f"{part['part']} × {part['calls']}" for part in parts]
    totals = [part["calls"] * part["us"] for part in parts]
    reading = [part["calls"] * part["bytes"] / gbps / 1e3 for part in parts]
    drawing, axes = figure(3.4, origin=origin)
    axes.barh(names, totals, 0.7, color=ORANGE, label="measured")
    axes.barh(names, reading, 0.35, color=BLUE, label="its weights at a plain copy's speed")
    for row, (us, least) in enumerate(zip(totals, reading, strict=True)):
        axes.text(max(us, least), row, f" {us:.0f}", va="center", fontsize=9, color=INK)
    axes.set_xlabel("µs in a step")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.legend(frameon=False, fontsize=9, loc="upper right")
    each = zip(names, totals, reading, strict=True)
    figures = "; ".join(f"{name}: {us:.0f}, weights {least:.0f}" for name, us, least in each)
    return Picture.of(drawing, f"Microseconds in a decoding step. {figures}.")
