"""The limits: the recorded roofs of lessons 01 and 03, and bytes that are counted by hand."""

from collections.abc import Mapping

from hpclab.course.display import Picture
from hpclab.course.drawing import key
from hpclab.course.plots import BLUE, GREY, INK, ORANGE, figure
from hpclab.course.roofs import recorded_roofs


def roofline(intensities: Mapping[str, float]) -> Picture:
    """The roofline, with a mark at each intensity."""
    roofs = recorded_roofs()
    drawing, axes = figure(3.5, origin=roofs.origin)
    peaks = {
        "float32 on the CUDA cores": (roofs.cuda_cores, GREY),
        "bfloat16 with mma.sync": (roofs.mma_sync, BLUE),
    }
    words = []
    for label, (peak, colour) in reversed(peaks.items()):
        ridge = peak / roofs.memory
        axes.loglog([1, ridge, 2e4], [roofs.memory, peak, peak], color=colour)
        axes.plot(ridge, peak, "o", color=colour, markersize=4)
        axes.text(ridge, 1.2 * peak, f"ridge: {ridge:.0f}", ha="right", fontsize=9)
        axes.text(2e4, 1.2 * peak, f"{label}\n{peak:.0f} TFLOP/s", ha="right", fontsize=9)
        words.append(f"{label}, {peak:.0f} TFLOP/s from an intensity of {ridge:.0f}")
    for label, intensity in intensities.items():
        highest = min(intensity * roofs.memory, roofs.mma_sync)
        axes.vlines(intensity, 2, highest, ORANGE, "--", linewidth=1)
        axes.plot(intensity, highest, "o", color=ORANGE)
        axes.text(1.08 * intensity, 2.4, f"{label}:\n{intensity:.3g}", color=INK, fontsize=9)
    axes.text(1.1, 25, f"memory:\n{1e3 * roofs.memory:,.0f} GB/s", fontsize=9)
    axes.set(xlabel="intensity (operations a byte)", ylabel="rate (TFLOP/s)", ylim=(2, 2500))
    marks = "; ".join(f"{label} at {intensity:.3g}" for label, intensity in intensities.items())
    return Picture.of(drawing, f"A roofline with two roofs: {'; '.join(words)}. Marks: {marks}.")


def traffic(ways: Mapping[str, str], **sizes: float) -> Picture:
    """The tensors that each way moves, in order, and the bytes of each for an element of x.

    In "x>v v>y", one kernel reads x and writes v, and the next reads v and writes y.
    """
    drawing, axes = figure(1.35 + 0.45 * len(ways))
    totals = {}
    for row, (way, kernels) in enumerate(ways.items()):
        end = 0.0
        for kernel in kernels.split():
            start = end
            for tensors, colour in zip(kernel.split(">"), (BLUE, ORANGE), strict=True):
                for tensor in tensors.split(","):
                    size = sizes[tensor]
                    bar = axes.barh(row, size, 0.7, left=end, color=colour, edgecolor="white")
                    ink = "white" if colour == BLUE else INK
                    axes.bar_label(bar, [tensor], label_type="center", color=ink, fontsize=9)
                    end += size
            axes.barh(row, end - start, 0.7, left=start, fill=False, edgecolor=INK, lw=1.3)
        axes.text(end, row, f"  {end:g}", va="center")
        totals[way] = end
    axes.set_yticks(range(len(ways)), list(ways))
    axes.set(xlabel="bytes for each element of x, counted by hand (a frame is a kernel)")
    axes.set_xlim(0, 1.07 * max(totals.values()))
    axes.invert_yaxis()
    key(drawing, {BLUE: "read", ORANGE: "written"})
    counts = "; ".join(f"{way} {total:g}" for way, total in totals.items())
    return Picture.of(drawing, f"Bytes read and written for each element of x: {counts}.")
