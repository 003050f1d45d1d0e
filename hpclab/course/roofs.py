"""The limits that lessons 01 and 03 recorded, under which the later lessons draw their speeds."""

from dataclasses import dataclass

from hpclab.course import recordings
from hpclab.course.lessons import Lesson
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
