"""Pictures for the implicit GEMM. The matrix in them is the one that step 1's kernel writes."""

import numpy as np
import torch

from hpclab.course.display import Picture, Table
from hpclab.course.drawing import Findings, key
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, ORANGE, SKY, figure
from hpclab.runtime import Kernel

from ..ladders.implicit import PACK, layer_of
from .drawing import PALE, frame, name, paint

HEIGHT, WIDTH = 4, 5
PIXELS = np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH)
FROM_ROWS = [SKY, BLUE, GREEN]  # a window's upper, middle and lower row


def _sources(im2col: Kernel) -> np.ndarray:
    """The pixel that each (pixel, tap) is copied from, or -1. It runs on the emulator."""
    numbered = torch.tensor(PIXELS + 1, dtype=torch.bfloat16)
    x = numbered[None, :, :, None].repeat(1, 1, 1, PACK).permute(0, 3, 1, 2)
    matrix = x.new_empty(PIXELS.size, 9, PACK)
    im2col(grid=PIXELS.size, block=9, args=(x, matrix, layer_of(x)))
    return matrix[:, :, 0].int().numpy() - 1


def _numbers(sources: np.ndarray) -> np.ndarray:
    return np.where(sources < 0, "", sources.astype(str))


def mapping(im2col: Kernel, pixel: int = 6) -> Picture:
    """An image of numbered pixels, its matrix of windows, and the product."""
    sources = _sources(im2col)
    image, matrix = np.pad(np.ones(PIXELS.shape), 1), (sources >= 0).astype(int)
    for tap, source in enumerate(sources[pixel]):
        image[1 + source // WIDTH, 1 + source % WIDTH] = matrix[pixel, tap] = 2 + tap // 3
    result = np.zeros((PIXELS.size, 3))
    result[pixel] = 1

    drawing, panels = figure(5.4, columns=4, width_ratios=[7.5, 9, 3, 3])
    colours = [IDLE, PALE, *FROM_ROWS]
    paint(panels[0], image, colours, _numbers(np.pad(PIXELS, 1, constant_values=-1)), first=-1)
    frame(panels[0], pixel // WIDTH - 1, pixel % WIDTH - 1, 3, 3)
    name(panels[0], "x, with its pixels numbered", "column (pixels)", "row (pixels)")
    paint(panels[1], matrix, colours, _numbers(sources), fontsize=8)
    frame(panels[1], pixel, 0, 1, 9)
    name(panels[1], "the matrix of windows", "tap (each has all channels)", "output pixel")
    paint(panels[2], np.arange(27).reshape(9, 3) // 9, FROM_ROWS)
    name(panels[2], "× the filters", "filter", "tap (each has all channels)")
    paint(panels[3], result, [PALE, ORANGE])
    name(panels[3], "= y", "filter", "output pixel")
    key(drawing, {IDLE: "zeros, from the padding", ORANGE: f"the outputs of pixel {pixel}"})
    return Picture.of(
        drawing,
        f"An image of {HEIGHT}x{WIDTH} pixels becomes a matrix of {PIXELS.size} rows and nine "
        f"taps. Row {pixel} holds the pixels {', '.join(map(str, sources[pixel]))}. The matrix "
        "times the filters is the result.",
    )


def taps(im2col: Kernel) -> Picture:
    """The matrix's addresses, as a shift for each tap and a mask for each pixel."""
    sources = _sources(im2col)
    inside = sources >= 0
    shifts = sources - PIXELS.reshape(-1, 1)
    masks = [f"{sum(1 << tap for tap in np.flatnonzero(row)):09b}" for row in inside]
    masks = [f"{mask[:3]}'{mask[3:6]}'{mask[6:]}" for mask in masks]

    drawing, (left, right) = figure(4.9, columns=2)
    paint(left, inside, [IDLE, PALE], _numbers(sources), fontsize=8)
    name(left, "the source of each pack", "tap", "output pixel")
    labels = np.where(inside, np.char.mod("%+d", shifts), "")
    paint(right, inside * (1 + np.arange(9) % 2), [IDLE, SKY, PALE], labels, fontsize=7)
    name(right, "the source, less the output pixel", "tap", "output pixel")
    for row, mask in enumerate(masks):
        right.text(9, row, mask, va="center_baseline", fontsize=8, family="monospace")
    right.text(9, PIXELS.size + 0.2, "mask, with\ntap 0 last", va="top", fontsize=9)
    each = ", ".join(f"{shift:+d}" for shift in shifts[inside.all(axis=1)][0])
    return Picture.of(
        drawing,
        f"Less its row's own pixel, each column of the matrix has one value: {each}. A mask of "
        "nine bits beside each row says which of its taps lie inside the image.",
    )


def memory(findings: Findings, origin: str) -> Table:
    """The study `im2col_memory`."""
    rows: list[list[str | float]] = []
    for each in findings:
        sizes = each["image_bytes"], each["bytes"]["im2col"], each["bytes"]["implicit"]
        layer = f"{each['channels']} channels of {each['side']}×{each['side']}"
        rows.append([layer, *(f"{size / 1e6:.1f}" for size in sizes)])
    columns = ["3×3 layer", "input MB", "extra MB, im2col", "extra MB, hpclab.conv2d"]
    return Table(columns, rows, f"The most that a call allocates beside its result. {origin}")


def formats(row: int = 1) -> Picture:
    """Where the factors of one tap lie, for a row of eight outputs and eight channels."""
    shape = 1, PACK, 4, PACK
    names = {"NHWC": torch.channels_last, "NCHW": torch.contiguous_format}
    drawing, panels = figure(4.6, rows=2)
    for axes, (title, format) in zip(panels, names.items(), strict=True):
        wanted = torch.empty(shape, dtype=torch.int, memory_format=format).fill_(-1)
        wanted[0, :, row, 1:] = torch.arange(PACK - 1)  # the last output's tap is in the padding
        packs = wanted.as_strided((PACK, wanted.numel() // PACK), (1, PACK)).numpy()
        paint(axes, packs >= 0, [IDLE, BLUE], _numbers(packs), fontsize=8)
        axes.vlines(np.arange(packs.shape[1] + 1) - 0.5, -0.5, PACK - 0.5, GREY, lw=0.6)
        name(axes, title, "pack of x (16 bytes each)", "element of the pack")
    key(drawing, {BLUE: "needed; its number is the column of the output that needs it"})
    return Picture.of(
        drawing,
        "The memory of an image in both formats, and what a row of outputs needs for the tap to "
        "their right. In NHWC each output needs one whole pack. In NCHW the row needs most of "
        "eight packs, each shifted by one element.",
    )
