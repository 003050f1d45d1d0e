"""What a kernel is chosen and compiled for, and the override of it."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from hpclab import emulator

KIB = 1024

# The shared memory that one block may ask for (CUDA C++ Programming Guide, compute capabilities).
SHARED_MEMORY = {
    "sm_75": 64 * KIB,
    "sm_80": 163 * KIB,
    "sm_86": 99 * KIB,
    "sm_89": 99 * KIB,
    "sm_90": 227 * KIB,
    "sm_100": 227 * KIB,
    "sm_120": 99 * KIB,
}


@dataclass(frozen=True)
class Target:
    name: str  # "sm_90"
    shared_memory: int  # bytes a block
    multiprocessors: int
    imitated: bool = False  # a newer GPU stands in, and compiles the target's PTX for itself

    @property
    def version(self) -> int:
        return int(self.name.removeprefix("sm_"))

    @property
    def hopper(self) -> bool:
        """Whether it runs sm_90a code, such as `wgmma`. No GPU but a Hopper does."""
        return self.name == "sm_90" and not self.imitated


# One value for the whole process, because backward passes run on autograd's own thread.
override: str | None = None
_planned_for: torch.device | None = None


@contextlib.contextmanager
def target(name: str) -> Iterator[None]:
    """Choose and compile kernels as for another GPU, within a `with` block.

    A GPU can run the kernels of any older target, and the emulator those of every target. The
    override holds for all threads, so it covers a `backward()` inside the block.

    sm_90 includes the instructions that Hopper alone has (sm_90a), except on a newer GPU.

    Args:
        name: One of sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 and sm_120.
    """
    global override
    if name not in SHARED_MEMORY:
        raise ValueError(f"unknown target {name!r}: choose from {', '.join(SHARED_MEMORY)}")
    previous, override = override, name
    try:
        yield
    finally:
        override = previous


@contextlib.contextmanager
def planning_for(device: torch.device) -> Iterator[None]:
    """Have meta tensors stand for those of `device`, within a `with` block."""
    global _planned_for
    previous, _planned_for = _planned_for, device
    try:
        yield
    finally:
        _planned_for = previous


def target_of(device: torch.device) -> Target:
    """The target for tensors on `device`, with the override applied."""
    if _planned_for is not None and device.type == "meta":
        device = _planned_for
    return _target(device, override)


def emulated(name: str) -> Target:
    """The emulator, as the GPU of that name."""
    return Target(
        name, SHARED_MEMORY.get(name, min(SHARED_MEMORY.values())), emulator.MULTIPROCESSORS
    )


def default_device() -> torch.device:
    """The current GPU if there is one, or else the CPU, which stands for the emulator."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


@functools.cache
def native_target(device: torch.device) -> Target:
    if device.type == "cpu":
        return Target("sm_80", SHARED_MEMORY["sm_86"], emulator.MULTIPROCESSORS)
    if device.type == "meta":  # launches are planned as for an H100, and nothing runs
        return Target("sm_90", SHARED_MEMORY["sm_90"], 132)
    if device.type != "cuda" or torch.version.hip:
        raise ValueError(f"hpclab runs on NVIDIA GPUs and on its CPU emulator, not on {device}")
    gpu: Any = torch.cuda.get_device_properties(device)
    name = f"sm_{gpu.major}{gpu.minor}"
    if (gpu.major, gpu.minor) < (7, 5):
        raise RuntimeError(
            f"the {gpu.name} is {name}, and hpclab needs sm_75 or newer. "
            "Set CUDA_VISIBLE_DEVICES= to work on the emulator."
        )
    return Target(name, gpu.shared_memory_per_block_optin, gpu.multi_processor_count)


@functools.cache
def _target(device: torch.device, name: str | None) -> Target:
    native = native_target(device)
    if name is None:
        return native
    chosen = Target(name, SHARED_MEMORY[name], native.multiprocessors)
    if device.type != "cuda":
        return chosen
    if chosen.version > native.version:
        raise ValueError(f"target {name} is newer than {device}, which is {native.name}")
    shared_memory = min(chosen.shared_memory, native.shared_memory)
    return Target(name, shared_memory, native.multiprocessors, imitated=name != native.name)
