"""The limits that lessons 01 and 03 recorded, under which the later lessons draw their speeds."""

from collections.abc import Mapping
from dataclasses import dataclass

from hpclab.course import recordings
from hpclab.course.display import Picture
from hpclab.course.lessons import Lesson
from hpclab.course.plots import BLUE, GREY, INK, ORANGE, figure
from hpclab.ops.kernels import LESSONS


@dataclass(frozen=True)
class Roofs:
    """In TB/s and TFLOP/s."""

    memory: float
    cuda_cores: float
    mma_sync: float
    gpu: str
    origin: str


def recorded_roofs() -> Roofs:
    """From the shipped recordings."""
    recording = recordings.load(Lesson(LESSONS / "01_elementwise"), "roofline")
    points = recording.data["data"]
    ceiling = recordings.load(Lesson(LESSONS / "03_gemm"), "ceiling").data["data"]["mma.sync"]
    return Roofs(
        max(point["bytes"] / point["us"] for point in points) / 1e6,
        max(point["operations"] / point["us"] for point in points) / 1e6,
        ceiling["flops"] / ceiling["us"] / 1e6,
        recording.data["gpu"],
        recording.origin,
    )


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
