"""Run a compiled kernel on CPU tensors, with the emulator."""

import ctypes
import itertools
import os
import re
import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch

from hpclab import emulator
from hpclab.runtime.arguments import Signature
from hpclab.runtime.compiler import UNNAMED, Binary
from hpclab.runtime.launches import Dim3, watchers
from hpclab.runtime.source import INCLUDE_DIR, Source
from hpclab.runtime.targets import Target

_notice_due = True


def skip_notice() -> None:
    """For callers that tell the user about the emulator themselves."""
    global _notice_due
    _notice_due = False


def _level_of_the_user() -> int:
    """The `stacklevel` of the nearest frame that is neither the library's nor torch's."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("hpclab", "torch"):
        level, frame = level + 1, frame.f_back
    return level


class CpuProgram:
    def __init__(self, binary: Binary, source: Source) -> None:
        self.binary = binary
        texts = {source.name: source.text} | {str(p): text for p, text in source.headers.items()}

        def rename(directive: re.Match[str]) -> str:
            """Give a `.file` the name by which `texts` knows it."""
            name = source.name if directive[2] == UNNAMED else os.path.realpath(directive[2])
            return f'{directive[1]}"{name}"'

        ptx = re.sub(r'^(\s*\.file\s+\d+\s+)"(.*)"', rename, binary.ptx, flags=re.MULTILINE)
        self.program = emulator.Program(ptx, texts, [str(INCLUDE_DIR)])

    def function(self, name: str, entry: str, signature: Signature, target: Target) -> "CpuKernel":
        return CpuKernel(self.program, name, entry, signature, target)


class CpuKernel:
    def __init__(
        self, program: emulator.Program, name: str, entry: str, signature: Signature, target: Target
    ) -> None:
        self._program, self._name, self._entry = program, name, entry
        self._signature, self._target = signature, target

    def launch(
        self, grid: Dim3, block: Dim3, args: Sequence[Any], shared_mem: int, overlap: bool
    ) -> emulator.Trace | None:
        """Here a kernel ends before the next one starts, whatever `overlap` allows."""
        memory = emulator.Memory()

        def address_of(tensor: torch.Tensor, name: str) -> int:
            if not tensor.is_cpu:
                raise ValueError(
                    f"{self._name}: `{name}` is on {tensor.device}, but the first tensor is on cpu"
                )
            return memory.map(*_extent(tensor), name)

        packed = self._signature.layout.pack(*self._signature.values(args, address_of))
        params = [packed[start:stop] for start, stop in itertools.pairwise(self._signature.offsets)]
        if _notice_due:
            skip_notice()
            warnings.warn(
                "hpclab runs CPU tensors on its emulator, which is for learning and debugging: "
                "it is far slower than PyTorch. Move the tensors to a GPU for speed.",
                stacklevel=_level_of_the_user(),
            )
        return emulator.launch(
            self._program,
            self._entry,
            grid,
            block,
            params,
            memory,
            shared_mem,
            shared_limit=self._target.shared_memory,
            trace=any(watcher.trace for watcher in watchers),
        )


def _extent(tensor: torch.Tensor) -> tuple[np.ndarray, int, int]:
    """The bytes of the tensor's whole storage, and the range of them that the tensor spans."""
    if tensor.numel() == 0:
        return np.empty(0, np.uint8), 0, 0
    storage = tensor.untyped_storage()
    memory = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = tensor.data_ptr() - storage.data_ptr()
    return np.ctypeslib.as_array(memory), start, start + (last + 1) * tensor.element_size()
