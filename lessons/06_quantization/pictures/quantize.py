"""Pictures for the quantizing ladders."""

import numpy as np
import torch
from matplotlib.patches import Patch
from torch import Tensor

import hpclab
from hpclab.course.display import Picture
from hpclab.course.plots import BLUE, GREEN, ORANGE, SKY, figure


def sharing(x: Tensor, group: int = 32) -> Picture:
    """The scale that each element of a matrix gets, by tensor, by row and by group."""
    sharers: list[str | int] = ["tensor", "row", group]
    scales = [hpclab.quantize(x, by=by)[1].cpu().numpy() for by in sharers]
    shares = [np.atleast_2d(each / scales[0]) for each in scales]
    drawing, panels = figure(2.8, columns=len(sharers), sharey=True)
    words = []
    for axes, by, share in zip(panels, sharers, shares, strict=True):
        extent = 0, x.shape[1], len(x), 0
        limits = {"norm": "log", "vmin": shares[-1].min(), "vmax": 1}
        image = axes.imshow(
            share, "Blues", extent=extent, aspect="auto", interpolation="none", **limits
        )
        axes.set_title(
            f"by {by}: {share.size:,} scale{'s' * (share.size > 1)}", loc="left", fontsize=10
        )
        axes.set_xlabel("channel")
        words.append(f"by {by} {np.median(share):.2f}")
    panels[0].set_ylabel("row")
    drawing.colorbar(image, ax=panels, label="scale, as a share of the tensor's", format="{x:g}")
    return Picture.of(drawing, f"Median scale as a share of the tensor's: {', '.join(words)}.")


def traffic() -> Picture:
    """The bytes that each way of quantizing moves for an element, if no cache helps."""
    wide, narrow = torch.bfloat16.itemsize, torch.int8.itemsize
    colours = {"input": SKY, "input again": BLUE, "written, then read back": ORANGE, "codes": GREEN}
    ways = {
        "a scale a tensor": (wide, wide, 0, narrow),
        "a scale a row": (wide, 0, 0, narrow),
        "RMSNorm, then by row": (wide, 0, 2 * wide, narrow),
        "RMSNorm, fused": (wide, 0, 0, narrow),
        "SwiGLU, then by row": (2 * wide, 0, 2 * wide, narrow),
        "SwiGLU, fused": (2 * wide, 0, 0, narrow),
    }
    sizes = np.array(list(ways.values()))
    drawing, axes = figure(3.0)
    for part, colour in enumerate(colours.values()):
        axes.barh(list(ways), sizes[:, part], 0.7, sizes[:, :part].sum(1), color=colour, ec="white")
    axes.invert_yaxis()
    axes.set(xlabel="bytes moved for each element", xticks=range(sizes.sum(1).max() + 1))
    marks = [Patch(facecolor=colour, label=part) for part, colour in colours.items()]
    drawing.legend(handles=marks, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    totals = "; ".join(f"{way} {sum(parts)}" for way, parts in ways.items())
    return Picture.of(drawing, f"Bytes moved for each element: {totals}.")
