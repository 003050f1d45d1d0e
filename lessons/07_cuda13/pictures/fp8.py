"""Pictures for the FP8 ladder."""

from collections.abc import Mapping
from typing import Any

import torch

from hpclab.course.display import Picture
from hpclab.course.plots import BLUE, GREEN, GREY, INK, ORANGE, RED, SKY, figure


def formats() -> Picture:
    """Every positive value of the two formats."""
    drawing, axes = figure(2.2)
    names = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
    words = []
    for row, (name, dtype) in enumerate(names.items()):
        values = torch.arange(1, 128, dtype=torch.uint8).view(dtype).float()
        values = values[values.isfinite()]
        axes.vlines(values, row - 0.25, row + 0.25, color=(BLUE, ORANGE)[row], linewidth=0.8)
        axes.text(values[-1] * 1.3, row, f"{values[-1]:,.0f}", va="center", fontsize=9, color=INK)
        words.append(f"{name} has {len(values)}, from {values[0]:.2g} to {values[-1]:,.0f}")
    axes.set_yticks(range(len(names)), names)
    axes.set(xscale="log", xlabel="value", xlim=(1e-5, 5e5), ylim=(1.5, -0.5))
    return Picture.of(drawing, f"The positive values of FP8 on a log scale: {'; '.join(words)}.")


def accumulator(findings: Mapping[str, Any], origin: str) -> Picture:
    """The study `accumulator`."""
    styles: dict[str, dict[str, Any]] = {
        "fast": {"label": "1. fast", "color": RED, "marker": "o"},
        "cuBLAS, fast_accum": {"color": INK, "marker": "x", "markersize": 9, "linestyle": ""},
        "promoted": {"label": "2. promoted", "color": BLUE, "marker": "o"},
        "cuBLAS": {"color": INK, "marker": "+", "markersize": 13, "linestyle": ""},
        "rounding": {"label": "rounding to bfloat16 alone", "color": GREY, "linestyle": "--"},
    }
    titles = {"normal": "operands of both signs", "positive": "positive operands"}
    drawing, panels = figure(3.7, columns=2, sharey=True, origin=origin)
    words = []
    for axes, (kind, errors) in zip(panels, findings["errors"].items(), strict=True):
        for name, style in styles.items():
            axes.loglog(findings["k"], errors[name], **{"label": name, **style})
        axes.set_title(titles[kind], loc="left", fontsize=11)
        axes.set_xlabel("K")
        fast, promoted = errors["fast"][-1], errors["promoted"][-1]
        words.append(f"{fast:.2g} fast and {promoted:.2g} promoted for {titles[kind]}")
    panels[0].set_ylabel("relative error")
    panels[0].legend(frameon=False, fontsize=8, loc="upper left")
    longest = f"{findings['k'][-1]:,}"
    return Picture.of(drawing, f"Error against K. At {longest} it is {', and '.join(words)}.")


def scales(findings: Mapping[str, Any], origin: str) -> Picture:
    """The study `scales`."""
    drawing, (left, right) = figure(3.5, columns=2, width_ratios=(2, 1), origin=origin)
    colours = RED, ORANGE, BLUE, GREEN
    for (name, errors), colour in zip(findings["errors"].items(), colours, strict=True):
        left.loglog(findings["outliers"], errors, "o-", color=colour, label=name)
    left.set(xlabel="an outlier's size, among values near 1", ylabel="relative error")
    ticks = [0.03, 0.1, 0.3, 1]
    left.set_yticks(ticks, map(str, ticks))
    left.minorticks_off()
    left.legend(frameon=False, fontsize=9)
    speeds = findings["tflops"]
    bars = right.bar(list(speeds), list(speeds.values()), color=SKY)
    right.bar_label(bars, fmt="{:,.0f}", fontsize=9, color=INK)
    right.margins(y=0.1)
    right.set(xlabel="a scale by", ylabel=f"TFLOP/s at {findings['size']}³")
    worst = "; ".join(f"{name} {errors[-1]:.2g}" for name, errors in findings["errors"].items())
    rates = "; ".join(f"by {kind} {speed:,.0f}" for kind, speed in speeds.items())
    return Picture.of(drawing, f"The error at the largest outlier: {worst}. TFLOP/s: {rates}.")
