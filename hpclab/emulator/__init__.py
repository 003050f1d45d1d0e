"""Runs CUDA kernels without a GPU, by interpreting their PTX with NumPy.

A launch passes through the modules in this order: `ptx` parses the text; `decode` and
`instructions` turn each instruction into a closure; `flow` cuts a function into ranked basic
blocks; `launcher` checks the launch and splits the grid into batches of blocks; `scheduler` runs
a batch, with each register held as one array over its threads. Meanwhile `races` holds shared
memory to the `ordering` that the threads have given it, `async_races` and `causality` do so for
Hopper's kernels, `stalls` finds deadlocks, and `counting` adds up `costs` for the trace.
"""

from .errors import KernelError
from .geometry import check_clusters
from .launcher import launch
from .limits import MAX_THREADS, MULTIPROCESSORS
from .memory import Memory
from .program import Program
from .tensor_maps import ELEMENT_TYPES, Tiling, Walk
from .trace import Trace

__all__ = [
    "ELEMENT_TYPES",
    "MAX_THREADS",
    "MULTIPROCESSORS",
    "KernelError",
    "Memory",
    "Program",
    "Tiling",
    "Trace",
    "Walk",
    "check_clusters",
    "launch",
]
