"""Lesson 01's diagrams, and the plots and tables of its studies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hpclab.course.display import Picture, Table
from hpclab.course.plots import BLUE, GREEN, GREY, INK, ORANGE, RED, SKY, figure

PALE = "#E8EAED"


def box(axes: Any, x: float, y: float, width: float, text: str, colour: str, **style: Any) -> None:
    axes.barh(y, width, 0.8, left=x, color=colour, edgecolor="white")
    ink = "white" if colour in (BLUE, GREEN, RED) else INK
    axes.text(x + width / 2, y, text, ha="center", va="center", color=ink, **style)


def hierarchy() -> Picture:
    drawing, axes = figure(2.6)
    axes.axis("off")
    levels = [
        ("grid of 4 blocks", "block", 4, 2),
        ("block of 256 threads", "warp", 8, 3),
        ("warp of 32 threads", "", 32, 5),
    ]
    for row, (label, part, count, chosen) in enumerate(levels):
        y, width = -1.5 * row, 32 / count
        axes.text(-0.4, y, label, ha="right", va="center")
        for index in range(count):
            colour = BLUE if index == chosen else PALE
            box(axes, index * width, y, width, f"{part} {index}".strip(), colour, fontsize=9)
        if part:
            corners = [chosen * width, (chosen + 1) * width, 32, 0]
            axes.fill(corners, [y - 0.4, y - 0.4, y - 1.1, y - 1.1], color=SKY, alpha=0.3, lw=0)
    thread = 3 * 32 + 5
    sum_ = f"threadIdx.x = 3 × 32 + 5 = {thread},  so  i = 2 × 256 + {thread} = {512 + thread}"
    axes.text(16, -4, sum_, ha="center", va="center", color=BLUE)
    axes.set(xlim=(-9, 32), ylim=(-4.4, 0.5))
    alt = f"A grid of blocks, a block of warps and a warp of threads. For one thread, {sum_}."
    return Picture.of(drawing, alt)


def head_and_tail(start: int = 1, count: int = 21) -> Picture:
    """An array of `count` floats that starts `start` floats past a multiple of 16 bytes."""
    drawing, axes = figure(1.7)
    head = -start % 4
    vectors = (count - head) // 4
    tail = head + 4 * vectors
    for index in [*range(head), *range(tail, count)]:
        box(axes, 4 * (start + index), 0, 4, str(index), ORANGE)
    for first in range(head, tail, 4):
        box(axes, 4 * (start + first), 0, 16, f"{first} to {first + 3}", BLUE)
    parts = [("head", 0, head), ("a float4 each", head, tail), ("tail", tail, count)]
    for label, first, last in parts:
        axes.text(4 * start + 2 * (first + last), 0.55, label, ha="center")
    end = 16 * -(-(start + count) // 4)
    axes.set(xticks=range(0, end + 1, 16), yticks=[], xlim=(0, end), ylim=(-0.5, 1))
    axes.set_xlabel("address (bytes)")
    axes.spines["left"].set_visible(False)
    alt = f"{count} floats: a head of {head}, {vectors} vectors and a tail of {count - tail}."
    return Picture.of(drawing, alt)


def tile_banks(word_of: Callable[[Any, Any], Any], col: int = 2) -> Picture:
    """The bank of each element of a 32x32 tile, if (row, col) is kept in word `word_of` gives."""
    rows, cols = np.indices((32, 32))
    banks = word_of(rows, cols) % 32
    drawing, (left, right) = figure(3.2, columns=2, width_ratios=[1, 1.15])
    image = left.imshow(banks, cmap="viridis", vmin=0, vmax=31)
    left.bar(col, 32, 1, bottom=-0.5, fill=False, edgecolor=RED, linewidth=1.5)
    left.set(xlabel="col", ylabel="row", ylim=(31.5, -0.5), title="the bank of each element")
    drawing.colorbar(image, ax=left, shrink=0.9)
    hits = np.bincount(banks[:, col], minlength=32)
    right.bar(range(32), hits, color=RED if hits.max() > 1 else GREEN)
    passes = f"{hits.max()} passes" if hits.max() > 1 else "one pass"
    right.set(xlabel="bank", ylabel="words wanted", ylim=(0, 33))
    right.set_title(f"reading column {col}: {passes}")
    alt = f"A tile coloured by bank. Column {col} lies in {np.count_nonzero(hits)} of the 32 banks"
    return Picture.of(drawing, f"{alt}, so reading it takes {passes}.")


def warp_in_a_tile() -> Picture:
    """The part of a 64x64 tile that warp 0 of transpose step 5 takes in its first turn."""
    drawing, (left, right) = figure(3.9, columns=2, width_ratios=[5, 2])
    for lane in range(32):
        vector, line = lane % 8, lane // 8
        colour = (BLUE, SKY)[vector % 2]
        box(left, 4 * vector, line + 0.5, 4, str(lane), colour, fontsize=9)
        right.bar(line + 0.5, 4, 0.9, bottom=4 * vector, color=colour, edgecolor="white")
        ink = "white" if colour == BLUE else INK
        right.text(line + 0.5, 4 * vector + 2, str(lane), ha="center", va="center", color=ink)
    left.set(xlim=(0, 32), ylim=(4, 0), xticks=range(0, 33, 4), box_aspect=0.3, anchor="N")
    left.set_yticks(np.arange(4) + 0.5, map(str, range(4)))
    right.set(xlim=(0, 4), ylim=(32, 0), yticks=range(0, 33, 4))
    right.set_xticks(np.arange(4) + 0.5, map(str, range(4)))
    left.set(xlabel="col", ylabel="row", title="filling the tile: 4 rows")
    right.set(xlabel="col", ylabel="row", title="emptying it: 4 columns")
    alt = "The 32 lanes of a warp take 8 vectors from each of 4 rows, and later from 4 columns."
    return Picture.of(drawing, alt)


def fusion() -> Picture:
    drawing, axes = figure(1.9)
    axes.axis("off")
    plans = {
        "two kernels": ["read gate", "write hidden", "read hidden", "read up", "write y"],
        "one kernel": ["read gate", "read up", "write y"],
    }
    for row, (label, trips) in enumerate(plans.items()):
        axes.text(-0.05, -row, label, ha="right", va="center")
        for index, trip in enumerate(trips):
            box(axes, index, -row, 1, trip, ORANGE if "hidden" in trip else BLUE)
    axes.set_xlim(-0.9, 5)
    axes.set_title("each box is one trip of a whole tensor to or from memory", fontsize=10)
    alt = "Two kernels make five trips to memory, two of them for `hidden`. One kernel makes three."
    return Picture.of(drawing, alt)


def clocks(data: dict[str, Any], origin: str) -> Table:
    rows = [[how, us, data["bytes"] / us / 1e3] for how, us in data["us"].items()]
    note = f"ReLU, reading and writing {data['bytes'] >> 20} MiB in all. {origin}"
    return Table(["timed by", "µs", "GB/s that this implies"], rows, note)


def copies(data: dict[str, Any], origin: str) -> Table:
    kernel = data["us"]["ReLU on the GPU"]
    rows = [[what, us, f"{us / kernel:.0f}×"] for what, us in data["us"].items()]
    return Table([f"{data['bytes'] >> 20} MiB", "µs", "beside the kernel"], rows, origin)


def roofline(points: list[dict[str, float]], origin: str) -> Picture:
    intensity = np.array([point["operations"] / point["bytes"] for point in points])
    rate = np.array([point["operations"] / point["us"] / 1e6 for point in points])
    bandwidth, peak = (rate / intensity).max(), rate.max()
    ridge = peak / bandwidth
    drawing, axes = figure(3.8, origin=origin)
    corners = np.array([1 / 16, ridge, 2 * intensity.max()])
    axes.loglog(corners, np.minimum(corners * bandwidth, peak), color=GREY, label="the two limits")
    axes.loglog(intensity, rate, "o", color=BLUE, label="one kernel, with more and more arithmetic")
    axes.plot([ridge, ridge], [bandwidth / 1.2, peak], color=GREY, linestyle=":")
    axes.axvline(1 / 8, color=ORANGE, linestyle="--")
    axes.text(0.135, peak / 1.5, "ReLU", color=ORANGE)
    axes.text(1.3, bandwidth / 1.1, f"memory: {1e3 * bandwidth:,.0f} GB/s")
    axes.text(ridge * 2.5, peak / 1.7, f"float32 arithmetic: {peak:.0f} TFLOP/s")
    axes.text(ridge * 1.1, bandwidth / 1.1, f"the ridge: {ridge:.0f} operations a byte")
    axes.set(xlabel="intensity (operations a byte)", ylabel="rate (TFLOP/s)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.legend(loc="lower right", framealpha=1, edgecolor="white")
    alt = f"The roofline: the rate rises with intensity up to {ridge:.0f} operations a byte"
    return Picture.of(drawing, f"{alt}, and is flat at {peak:.0f} TFLOP/s beyond.")


def in_flight(data: dict[str, Any], origin: str) -> Picture:
    drawing, axes = figure(3.4, origin=origin)
    for (step, speeds), size in zip(data["gbps"].items(), (4, 16, 64), strict=True):
        label = f"{step.replace('_', ' ')}: {size} bytes in flight a thread"
        axes.semilogx(data["threads"], speeds, "o-", label=label, base=2)
    axes.axhline(data["copy"], color=RED, linestyle="--", linewidth=1, label="a plain copy")
    axes.set_xticks(data["threads"], map(str, data["threads"]))
    axes.set(xlabel="threads launched for each SM", ylabel="GB/s", ylim=(0, None))
    axes.legend(frameon=False, loc="lower right")
    alt = "GB/s against threads an SM. The more bytes a thread has in flight, the fewer it takes."
    return Picture.of(drawing, alt)


def arithmetic(data: dict[str, Any], origin: str) -> Picture:
    rates = data["formulas"]
    drawing, axes = figure(3.2, origin=origin)
    labels = [name.replace("_", " ") for name in rates]
    colours = [SKY if name.startswith("sigmoid") else ORANGE for name in rates]
    axes.bar_label(axes.barh(labels, list(rates.values()), 0.7, color=colours), fmt=" {:,.0f}")
    axes.axvline(data["memory"], color=RED, linestyle="--", linewidth=1)
    title = f"memory delivers {data['memory']:,} billion bfloat16 elements a second"
    axes.set_title(title, loc="left", fontsize=9, color=RED)
    axes.set(xlabel="billions of results a second, if memory were free")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    figures = "; ".join(f"{name} {rate:,}" for name, rate in rates.items())
    return Picture.of(drawing, f"Billions of results a second: {figures}. And {title}.")


def errors(function: str, data: dict[str, Any], origin: str, start: float = -16) -> Picture:
    drawing, axes = figure(3.4, origin=origin)
    for step, worst in data[function].items():
        axes.semilogy(data["x"], worst, label=step.replace("_", " "))
    for dtype in torch.bfloat16, torch.float16, torch.float32:
        rounding = torch.finfo(dtype).eps / 2
        axes.axhline(rounding, color=GREY, linestyle=":")
        axes.text(8.1, rounding, f"{str(dtype).removeprefix('torch.')} rounding", va="center")
    axes.set(xlabel="x", ylabel="worst relative error", xlim=(start, 8), ylim=(1e-8, 2))
    axes.legend(frameon=False, loc="upper right", ncols=2)
    figures = "; ".join(f"{step} {max(worst):.1g}" for step, worst in data[function].items())
    return Picture.of(drawing, f"Relative error of each {function} against x. At worst: {figures}.")
