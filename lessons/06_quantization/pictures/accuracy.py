"""Pictures of what quantizing costs on a real layer, and of what it buys."""

from collections.abc import Mapping
from statistics import mean
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator
from torch import Tensor

from hpclab.course.display import Picture
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, ORANGE, SKY, figure

from ..accuracy import ORIGIN, SMOOTHED, Layer, error_of
from ..ladders.schemes import SCHEMES

_COLOURS = {"bfloat16": GREY, "W8A16": SKY, "W8A8": BLUE, "FP8": ORANGE, "W4A16": GREEN}


def _sizes(x: Tensor) -> np.ndarray:
    return x.float().abs().cpu().numpy()


def outliers(layer: Layer) -> Picture:
    """The magnitudes of a layer's input and weights, each beside its own median."""
    drawing, panels = figure(4.2, rows=2, origin=ORIGIN.replace("Errors on a", "A"), sharex=True)
    parts = ("input", "token", layer.input), ("weights", "output", layer.weight)
    words = []
    for axes, (name, row, matrix) in zip(panels, parts, strict=True):
        ratios = _sizes(matrix) / np.median(_sizes(matrix))
        image = axes.imshow(ratios, "Blues", aspect="auto", vmin=0, vmax=30, interpolation="none")
        axes.set_title(name, loc="left", fontsize=10)
        axes.set_ylabel(row)
        typical = np.median(ratios, axis=0)
        words.append(
            f"In the {name} the largest channel is typically {typical.max():.0f} times the median"
        )
    panels[1].set_xlabel("channel")
    drawing.colorbar(image, ax=panels, label="magnitude over the median", extend="max")
    return Picture.of(drawing, f"Two heat maps by channel. {'. '.join(words)}.")


def smoothing(layer: Layer) -> Picture:
    """Each channel's largest magnitude, before and after smoothing."""
    drawing, panels = figure(4.2, rows=2, columns=2, sharex=True, sharey=True)
    words = []
    for column, (when, each) in enumerate(
        {"as it is": layer, "smoothed": layer.smoothed()}.items()
    ):
        parts = ("input", each.input, BLUE), ("weights", each.weight, ORANGE)
        for axes, (name, matrix, colour) in zip(panels[:, column], parts, strict=True):
            largest = _sizes(matrix).max(0)
            axes.vlines(range(len(largest)), 0, largest, colour, linewidth=0.7)
            axes.set_title(f"{name}, {when}", loc="left", fontsize=10)
            words.append(f"{name} {when} {largest.max() / np.median(largest):.1f}")
        panels[1, column].set_xlabel("channel")
    for axes in panels[:, 0]:
        axes.set_ylabel("largest magnitude")
    return Picture.of(drawing, f"The largest channel over the median one: {'; '.join(words)}.")


def strengths(layers: Mapping[str, Layer], scheme: str = "W8A8 by row") -> Picture:
    """A scheme's error as smoothing moves more and more of the range into the weights."""
    (chosen,) = (each for each in SCHEMES if each.name == scheme)
    tried = [0.0, 0.25, 0.5, 0.75, 1.0]
    drawing, panels = figure(3.2, columns=len(layers), origin=ORIGIN, sharey=True)
    words = []
    for axes, (name, layer) in zip(panels, layers.items(), strict=True):
        plain, *found = (100 * error_of(chosen, layer, each) for each in [None, *tried])
        axes.plot(tried, found, "o-", color=BLUE, label=f"{scheme}, smoothed")
        axes.axhline(plain, color=GREY, linestyle="--", linewidth=1, label="not smoothed")
        axes.set_title(name, loc="left", fontsize=10)
        axes.set(xlabel=r"strength $\alpha$", xticks=tried[::2])
        words.append(f"{name} {plain:.1f}% without, and at best {min(found):.1f}%")
    panels[0].set(ylabel="output's error (%)", ylim=(0, None))
    marks, _ = panels[0].get_legend_handles_labels()
    drawing.legend(handles=marks, loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return Picture.of(drawing, f"Error against the strength of smoothing: {'; '.join(words)}.")


def error_against_speed(
    errors: Mapping[str, Mapping[str, float]], findings: Mapping[str, Any], origin: str
) -> Picture:
    """The layers' mean of `accuracy.errors`, against the study `schemes`."""
    size = f"{findings['outputs']}x{findings['channels']}"
    note = f"{ORIGIN} Times for {size} weights.\n{origin}"
    drawing, panels = figure(4.6, columns=len(findings["cases"]), origin=note, sharey=True)
    fastest = max(
        case["us"]["bfloat16"] / min(case["us"].values()) for case in findings["cases"].values()
    )
    percents = {scheme: 100 * mean(by_layer.values()) for scheme, by_layer in errors.items()}
    words = [", ".join(f"{scheme} {percent:.1f}%" for scheme, percent in percents.items())]
    for axes, (kind, case) in zip(panels, findings["cases"].items(), strict=True):
        speeds = {scheme: case["us"]["bfloat16"] / us for scheme, us in case["us"].items()}
        seen: list[str] = []
        for scheme, percent in percents.items():
            family, plain = scheme.split()[0], scheme.removesuffix(SMOOTHED)
            seen += [family] * (scheme == plain)
            colour = _COLOURS[family]
            fill = colour if scheme == plain else "white"
            style = {"color": colour, "markerfacecolor": fill, "markeredgewidth": 1.5}
            # FP8 lands on W8A8, which must show through.
            marker = "x" if family == "FP8" else "os^"[seen.count(family) - 1]
            axes.plot(speeds[plain], percent, marker, label=scheme, **style)
        axes.axvline(1, color=GREY, linestyle="--", linewidth=0.8)
        axes.grid(axis="y", color=IDLE)
        axes.set_title(f"{kind}: {case['tokens']:,} tokens", loc="left", fontsize=10)
        axes.set(xlabel="times as fast as bfloat16", xlim=(0, 1.1 * fastest), yscale="log")
        listed = ", ".join(f"{scheme} {speed:.1f}" for scheme, speed in speeds.items())
        words.append(f"Speed over bfloat16's in {kind}: {listed}")
    panels[0].set_ylabel("output's error (%)")
    panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panels[0].yaxis.set_major_formatter("{x:g}")
    panels[-1].legend(frameon=False, fontsize=9, loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture.of(drawing, f"Error against speed. Errors: {'. '.join(words)}.")
