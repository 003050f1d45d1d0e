"""Pictures of the number formats, of rounding, and of scales and zero points.

Every value that they show is one that the library's kernels gave.
"""

import numpy as np
import torch
from matplotlib.patches import Patch, Rectangle
from torch import Tensor

import hpclab
from hpclab.course.display import Picture
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, INK, ORANGE, PINK, RED, SKY, figure
from hpclab.ops.quantization.schemes import INT4

FLOATS = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "FP8 e5m2": torch.float8_e5m2,
    "FP8 e4m3": torch.float8_e4m3fn,
}
QUANTIZED = {
    "FP8 e5m2": (torch.float8_e5m2, PINK),
    "FP8 e4m3": (torch.float8_e4m3fn, ORANGE),
    "int8": (torch.int8, BLUE),
    "int4": (INT4, GREEN),
}


def _restored(x: Tensor, dtype: torch.dtype) -> Tensor:
    return hpclab.dequantize(*hpclab.quantize(x, dtype))


def bits() -> Picture:
    """What each bit of each format means, with its largest value."""
    colours = {"sign": GREY, "exponent": ORANGE, "mantissa": SKY, "whole number": GREEN}
    layouts = {}
    for name, dtype in FLOATS.items():
        info, mantissa = torch.finfo(dtype), round(-np.log2(torch.finfo(dtype).eps))
        fields = {"sign": 1, "exponent": info.bits - 1 - mantissa, "mantissa": mantissa}
        layouts[name] = fields, f"{info.max:.1e}" if info.max > 1e6 else f"{info.max:,.0f}"
    layouts |= {f"int{n}": ({"whole number": n}, str(2 ** (n - 1) - 1)) for n in (8, 4)}

    drawing, axes = figure(3.2)
    words = []
    for row, (name, (fields, largest)) in enumerate(layouts.items()):
        first = 0
        for field, count in fields.items():
            for bit in range(first, first + count):
                axes.add_patch(Rectangle((bit, row - 0.35), 1, 0.7, fc=colours[field], ec="white"))
            first += count
        axes.text(first + 0.4, row, f"up to {largest}", va="center", fontsize=9, color=INK)
        parts = ", ".join(f"{field} {count}" for field, count in fields.items())
        words.append(f"{name}: {parts}, up to {largest}")
    axes.set_yticks(range(len(layouts)), layouts)
    axes.set(xlim=(0, 38), ylim=(len(layouts) - 0.5, -0.5), xticks=[0, 4, 8, 16, 32], xlabel="bits")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    marks = [Patch(facecolor=colour, label=field) for field, colour in colours.items()]
    axes.legend(handles=marks, loc="lower right", frameon=False, fontsize=9)
    return Picture.of(drawing, f"The bits of each format. {'; '.join(words)}.")


def grids() -> Picture:
    """Where each format's values lie once a scale has made the largest 1, and what that costs."""
    even, small = torch.linspace(0, 1, 2048), torch.logspace(-4, 0, 2048)
    drawing, (line, error) = figure(5.2, rows=2, height_ratios=[2, 3])
    words = []
    for row, (name, (dtype, colour)) in enumerate(QUANTIZED.items()):
        line.vlines(_restored(even, dtype).unique(), row - 0.3, row + 0.3, colour, linewidth=0.8)
        relative = (_restored(small, dtype) / small - 1).abs().view(32, -1).amax(1)
        edges = torch.logspace(-4, 0, 33)
        error.stairs(100 * relative, edges, baseline=None, color=colour, label=name, linewidth=1.5)
        words.append(f"{name} {relative[-1]:.1%} and {relative[8]:.1%}")
    line.set_yticks(range(len(QUANTIZED)), QUANTIZED)
    line.set(xlabel="the values that a format has, as a share of the largest", xlim=(-0.01, 1.01))
    line.invert_yaxis()

    for name, style in ("bfloat16", "--"), ("float16", ":"):
        relative = (hpclab.cast(small, FLOATS[name]) / small - 1).abs().view(32, -1).amax(1)
        error.stairs(100 * relative, edges, baseline=None, color=GREY, linestyle=style, label=name)
    error.set(xscale="log", yscale="log", ylabel="worst error (% of the value)")
    error.set_xlabel("a value's size, as a share of the largest")
    error.yaxis.set_major_formatter("{x:g}")
    error.legend(frameon=False, fontsize=9, loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture.of(
        drawing,
        "Integers are evenly spaced, and floats crowd towards zero. The worst error of a value "
        f"near the largest, and of one a thousandth of it: {'; '.join(words)}.",
    )


def rounding() -> Picture:
    """int4 with a given scale of 1: the staircase, its ties, and where it saturates."""
    one = torch.ones(1)
    x, ties = torch.linspace(-10, 10, 2048), torch.arange(-7.5, 7, 1.0)
    padded = torch.cat([ties, torch.zeros(len(x) - len(ties))])
    y, tied = hpclab.dequantize(
        *hpclab.quantize(torch.stack([x, padded]), INT4, by="tensor", scale=one)
    )
    tied = tied[: len(ties)]

    drawing, (steps, error) = figure(4.6, rows=2, sharex=True, height_ratios=[2, 1])
    steps.plot(x, x, color=GREY, linewidth=0.8, linestyle="--")
    steps.plot(x, y, color=BLUE)
    steps.plot(ties, tied, "o", color=ORANGE, markersize=5, label="a tie goes to the even code")
    steps.set(ylabel="code", yticks=range(-8, 9, 2))
    steps.legend(frameon=False, fontsize=9)
    error.axhspan(-0.5, 0.5, color=IDLE)
    error.plot(x, y - x, color=BLUE)
    for edge, side in (-10, "left"), (10, "right"):
        error.text(edge, 2.2, "saturated", ha=side, color=RED, fontsize=9)
    error.set(
        xlabel="x / scale", ylabel="error (steps)", xticks=range(-10, 11, 2), ylim=(-3.2, 3.2)
    )
    return Picture.of(
        drawing,
        f"A staircase from code {y.min():.0f} to code {y.max():.0f}. Between them the error is at "
        "most half a step, and beyond them it grows without limit. The ties at 0.5, 1.5 and 2.5 "
        f"go to {tied[8]:.0f}, {tied[9]:.0f} and {tied[10]:.0f}.",
    )


def zero_points() -> Picture:
    """The outputs of SiLU, nearly all positive, on int4's grid without and with a zero point."""
    x = hpclab.silu(torch.linspace(-3, 3, 2048))
    nibbles = torch.arange(0x10, 0x100, 0x22).to(torch.uint8)  # the codes 0 to 15, packed
    drawing, panels = figure(3.8, rows=2, sharex=True)
    words = []
    for axes, symmetric in zip(panels, (True, False), strict=True):
        values, *scales = hpclab.quantize(x, INT4, symmetric=symmetric)
        levels, used = hpclab.dequantize(nibbles, *scales), hpclab.dequantize(values, *scales)
        axes.hist(x, bins=60, color=SKY)
        for code, level in enumerate(levels):
            colour = INK if (used == level).any() else RED
            axes.axvline(level, ymax=0.78, color=colour, linewidth=0.7)
            axes.text(
                level,
                0.82,
                code - 8 if symmetric else code,
                transform=axes.get_xaxis_transform(),
                ha="center",
                color=colour,
                fontsize=8,
            )
        kind = "symmetric" if symmetric else f"zero point {scales[1].item()}"
        words.append(f"{kind}: scale {scales[0].item():.2f}, {len(used.unique())} of 16 codes used")
        axes.set_title(words[-1], loc="left", fontsize=10)
        axes.set(ylabel="count", yscale="log", ylim=(5, 3000))
    panels[0].set_title("coloured codes are never used", loc="right", fontsize=10, color=RED)
    panels[1].set_xlabel("SiLU's output, and the value of each code")
    return Picture.of(
        drawing, f"A histogram of SiLU's outputs under int4's codes. {'; '.join(words)}."
    )
