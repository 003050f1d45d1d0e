"""What a lesson's `steps.py` declares. Checks, timings, counters and plots all come from it."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hpclab.course.accuracy import as_tuple
from hpclab.course.settings import demand_of, meets
from hpclab.runtime import target_of


@dataclass(frozen=True)
class Work:
    """A problem to solve.

    Attributes:
        description: Such as "relu, float32, 2^27".
        inputs: Makes random inputs, given a shape and a device. It must work on "meta" too.
        shape: The shape that is timed.
        small: A shape for the emulator.
        reference: The same computation in torch. On float64 inputs it is the right answer.
        peers: "compile" times torch's call under `torch.compile`. "eager" times it as it is, and
            so do "cublas", "cudnn" and "flash2", which name the library that it runs. The last
            two also make `scaled_dot_product_attention` choose that library.
        terms: Given float64 inputs, the magnitude of the terms of each result, where they cancel.
        count: Given the inputs, how many terms a result adds up.
        flops: Given meta inputs, the floating-point operations. With it, speeds are in TFLOP/s.
        peer: Torch's own call, where `reference` is only a formula for float64 inputs. It gives
            the outputs their types, so it must work on "meta".
        unit: What its speeds are called. "TOP/s" says that `flops` counts integer operations.
    """

    description: str
    inputs: Callable[[tuple[int, ...], torch.device], tuple[Tensor, ...]]
    shape: tuple[int, ...]
    small: tuple[int, ...]
    reference: Callable[..., Any]
    peers: Sequence[str] = ("eager", "compile")
    terms: Callable[..., Any] | None = None
    count: Callable[..., int] | None = None
    flops: Callable[..., int] | None = None
    peer: Callable[..., Any] | None = None
    unit: str = "TFLOP/s"

    @property
    def in_torch(self) -> Callable[..., Any]:
        """Torch's call on the inputs as they are."""
        return self.peer or self.reference

    def meta_inputs(self, shape: tuple[int, ...] | None = None) -> tuple[Tensor, ...]:
        return self.inputs(shape or self.shape, torch.device("meta"))

    def meta_outputs(self, shape: tuple[int, ...] | None = None) -> tuple[Tensor, ...]:
        return as_tuple(self.in_torch(*self.meta_inputs(shape)))

    def bytes(self, shape: tuple[int, ...] | None = None) -> int:
        """The least that must move: each input read once, and each output written once."""
        tensors = (*self.meta_inputs(shape), *self.meta_outputs(shape))
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


@dataclass(frozen=True)
class Step:
    """One rung of a ladder.

    Attributes:
        file: Its source, under the lesson's `kernels`. `relu/2_coalesced.cu` is the step
            `coalesced`, and `7a_pipeline.cu` is `pipeline`.
        idea: What it adds, in a few words.
        launch: Called as `launch(*kernels, *inputs, *outputs)`, with outputs to fill. For
            `final.cu` it is the public operator: it takes the inputs and returns the outputs.
        kernels: The names of the file's kernels that `launch` takes.
        slack: An absolute error that it may add, if it approximates on purpose.
        target: It runs under `hpclab.target` of this: "sm_80" gives an H100 the portable kernels,
            and "sm_90" gives the emulator Hopper's.
    """

    file: str
    idea: str
    launch: Callable[..., Any]
    kernels: Sequence[str] = ()
    slack: float = 0.0
    target: str | None = None

    @property
    def name(self) -> str:
        stem = self.file.rpartition("/")[2].removesuffix(".cu")
        return re.sub(r"^\d+[a-z]_|^[\d_]*", "", stem, count=1)

    @property
    def number(self) -> str:
        """What its file's name starts with, such as "2" or "7a". The final step has none."""
        return self.file.rpartition("/")[2].removesuffix(f"{self.name}.cu").rstrip("_")

    @property
    def is_final(self) -> bool:
        return self.name == "final"


@dataclass(frozen=True)
class Yardstick:
    """A public operator beside its peers. Its speed is the fastest peer's time over its own.

    Attributes:
        bar: The speed that it owes on an H100.
        aim: The speed that it aims for.
        measure: "device" times graph replays. "host" times the Python call. "backward" times
            the gradients of all inputs but the last, which is the incoming gradient. "train"
            times the forward pass as well, and its results are the output and those gradients.
        target: The operator runs under `hpclab.target` of this. A GPU that cannot is not timed.
        race: For a whole model, which checks and times itself. Given a GPU, it returns the row's
            "us", "spread_us" and "peers", and whatever else it found. `operator` then only
            plans the model's launches on the work's meta inputs, for the fingerprint.
    """

    case: str
    work: Work
    operator: Callable[..., Any]
    bar: float
    aim: float
    measure: str = "device"
    target: str | None = None
    race: Callable[[torch.device], dict[str, Any]] | None = None

    def runs_on(self, device: torch.device) -> bool:
        return meets(device, demand_of(self.target))


@dataclass(frozen=True)
class Ladder:
    """Steps that solve one problem, each faster or more general than the last."""

    name: str
    work: Work
    steps: Sequence[Step]
    yardstick: Sequence[Yardstick] = ()

    def step(self, name: str) -> Step:
        for step in self.steps:
            if step.name == name:
                return step
        names = ", ".join(step.name for step in self.steps)
        raise ValueError(f"the {self.name} ladder has no step {name!r}: choose from {names}")


@dataclass(frozen=True)
class Study:
    """A measurement that is no ladder, such as a sweep.

    Attributes:
        run: Given the lesson and a GPU, returns its findings as JSON data.
        files: The sources that they depend on, under the lesson's `kernels`.
    """

    name: str
    run: Callable[[Any, torch.device], Any]
    files: Sequence[str] = ()
    yardstick: Sequence[Yardstick] = ()


def multiprocessors(device: torch.device) -> int:
    """The SMs of a GPU, or of the small one that the emulator stands for."""
    return target_of(device).multiprocessors


def resident_threads(device: torch.device) -> int:
    """How many threads the GPU holds at once. The emulator's SMs are like an H100's."""
    each = 2048
    if device.type == "cuda":
        each = torch.cuda.get_device_properties(device).max_threads_per_multi_processor
    return each * multiprocessors(device)


def require_round(multiple: int, *sizes: int) -> None:
    """A numbered step counts in `int` and may handle whole tiles only. It refuses other sizes."""
    if any(size % multiple for size in sizes) or math.prod(sizes) > 2**30:
        raise ValueError(
            f"this step takes sizes that are multiples of {multiple}, and at most 2^30 elements, "
            f"not {' x '.join(map(str, sizes))}; the ladder's final step takes any"
        )
