"""PyTorch's own samples for the operators that hpclab shares with it.

Importing them freezes torch's global flags and replaces Hypothesis's settings. So a child process
does that, and hands over plain tensors.
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

import hpclab

MOST_SAMPLES = 60  # of one OpInfo, evenly spaced. max_pool2d has over a thousand
PRIVATE_IN_TORCH = {"grouped_mm", "scaled_mm"}  # and with no samples that a CPU can make


def namesake(name):
    return getattr(F if name in FUNCTIONAL else torch, name)


_FUNCTIONS = {name for name in hpclab.__all__ if hasattr(getattr(hpclab, name), "__code__")}
FUNCTIONAL = {name for name in _FUNCTIONS if hasattr(F, name)} - {
    *("log_softmax", "sigmoid", "softmax", "tanh")  # whose samples are those of `torch`
}
SHARED = sorted(
    {name for name in _FUNCTIONS if name in FUNCTIONAL or hasattr(torch, name)}
    - PRIVATE_IN_TORCH
    - {"dequantize", "linear_cross_entropy"}  # in torch, of a quantized tensor; and not in each one
)


class Sample(NamedTuple):
    name: str
    args: tuple
    kwargs: dict

    def converted(self, convert):
        return Sample(self.name, *tree_map_only(torch.Tensor, convert, (self.args, self.kwargs)))

    def to(self, device, dtype=torch.float32):
        """A copy with the same strides, and with `dtype` for float32."""

        def convert(x):
            storage = x.new_empty(0).set_(x.untyped_storage())
            storage = storage.to(device, dtype if x.dtype == torch.float32 else x.dtype, copy=True)
            return storage.as_strided(x.shape, x.stride(), x.storage_offset())

        return self.converted(convert)

    def ours(self):
        return getattr(hpclab, self.name)(*self.args, **self.kwargs)

    def torchs(self):
        return namesake(self.name)(*self.args, **self.kwargs)

    def __repr__(self):
        _, args, kwargs = self.converted(lambda x: f"{x.dtype}{list(x.shape)}")
        return f"{self.name}{args} {kwargs}"


@functools.cache
def samples():
    """For each name in SHARED, the calls that torch accepts and those that it refuses."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "samples.pt"
        subprocess.run([sys.executable, __file__, file], check=True)
        saved = torch.load(file, weights_only=False)
    return {
        name: [[Sample(name, *call) for call in calls] for calls in kinds]
        for name, kinds in saved.items()
    }


def _call(name, sample):
    """Two OpInfos put the argument that has a gradient first."""
    args = [sample.input, *sample.args]
    if name in ("where", "embedding"):
        args[:2] = args[1::-1]
    return tree_map_only(torch.Tensor, torch.Tensor.detach, (tuple(args), dict(sample.kwargs)))


def _save(file):
    from torch.testing._internal.common_methods_invocations import op_db

    found = {name: ([], []) for name in SHARED}
    for info in op_db:
        name = info.name.removeprefix("nn.functional.")
        if name in found and torch.float32 in info.supported_dtypes("cpu"):
            torch.manual_seed(0)
            good = list(info.sample_inputs("cpu", torch.float32))
            good = good[:: len(good) // MOST_SAMPLES + 1]
            bad = info.error_inputs("cpu") if info.error_inputs_func else ()
            found[name][0].extend(_call(name, each) for each in good)
            found[name][1].extend(_call(name, each.sample_input) for each in bad)
    torch.save(found, file)


if __name__ == "__main__":
    _save(sys.argv[1])
