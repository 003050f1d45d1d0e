"""Ask which kernels a call would launch, without launching them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from hpclab.ops import checks
from hpclab.ops.kernels import LESSONS
from hpclab.runtime import watch
from hpclab.runtime.targets import planning_for

_ALIGNMENT = 128  # no choice of kernel depends on more of an address


def kernels_of(operator: Callable[..., Any], *args: Any, **kwargs: Any) -> list[str]:
    """The source file of each kernel that `operator(*args, **kwargs)` would launch, in order.

    Nothing is compiled or run. The choice is that for the tensors' device, or for the target of an
    enclosing `hpclab.target`; meta tensors stand for an H100's. It is a call as under
    `torch.no_grad()` and without autocast.

    Returns:
        Paths under `lessons`, such as `"07_cuda13/kernels/attention/final.cu"`.
    """
    devices = {each.device for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)}
    if len(devices) != 1:
        found = ", ".join(sorted(map(str, devices))) or "no tensor"
        raise ValueError(f"kernels_of: it takes torch tensors on one device, and found {found}")
    args, kwargs = tree_map_only(Tensor, _without_data, (args, kwargs))
    with planning_for(devices.pop()), watch() as launches:
        operator(*args, **kwargs)
    return [_under_lessons(launch.kernel.source.name) for launch in launches]


def _without_data(tensor: Tensor) -> Tensor:
    """A meta tensor of the same layout and alignment."""
    checks.check_tensor("kernels_of", "args", tensor, (tensor.dtype,))
    offset = tensor.data_ptr() % _ALIGNMENT // tensor.itemsize
    span = 1 + sum(
        max(n - 1, 0) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    memory = torch.empty(offset + span, dtype=tensor.dtype, device="meta")
    return memory.as_strided(tensor.shape, tensor.stride(), offset)


def _under_lessons(source: str) -> str:
    path = Path(source)
    return path.relative_to(LESSONS).as_posix() if path.is_relative_to(LESSONS) else source
