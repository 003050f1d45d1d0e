"""Checks of an operator's arguments. Each error names the operator and the argument."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def check_dtype(
    operator: str, name: str, dtype: Any, allowed: Sequence[torch.dtype] = FLOATS
) -> None:
    if dtype not in allowed:
        names = ", ".join(str(each).removeprefix("torch.") for each in allowed)
        raise TypeError(f"{operator}: `{name}` is {dtype}; supported: {names}")


def check_tensor(
    operator: str, name: str, value: Any, dtypes: Sequence[torch.dtype] = FLOATS
) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{operator}: `{name}` must be a tensor, not {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{operator}: `{name}` must be a dense tensor, not a sparse or nested one")
    check_dtype(operator, name, value.dtype, dtypes)


def check_same_device(operator: str, **tensors: torch.Tensor | None) -> None:
    (first, device), *others = [(name, t.device) for name, t in tensors.items() if t is not None]
    for name, other in others:
        if other != device:
            raise ValueError(f"{operator}: `{name}` is on {other}, but `{first}` is on {device}")


def check_integer(operator: str, name: str, value: Any) -> int:
    """A Python or NumPy integer, or a tracer's symbol for one."""
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt, np.integer)):
        raise TypeError(f"{operator}: `{name}` must be an integer, not {type(value).__name__}")
    return value if isinstance(value, (int, torch.SymInt)) else int(value)  # type: ignore[return-value]


def check_dim(operator: str, name: str, dim: int, rank: int) -> int:
    """`dim` counted from the front. As in torch, a 0-d tensor has dimensions 0 and -1."""
    dim = check_integer(operator, name, dim)
    count = max(rank, 1)
    if not -count <= dim < count:
        raise IndexError(f"{operator}: `{name}` is {dim}, outside {-count} to {count - 1}")
    return next(each for each in range(count) if each == dim % count)  # never a symbol


def check_out(
    operator: str, out: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> None:
    """`out` is never resized or converted: it must be just what the operator would allocate."""
    check_tensor(operator, "out", out, (dtype,))
    if out.device != device:
        raise ValueError(f"{operator}: `out` is on {out.device}, but the inputs are on {device}")
    if tuple(out.shape) != tuple(shape):
        raise ValueError(f"{operator}: `out` has shape {tuple(out.shape)}, not {tuple(shape)}")
    check_distinct_elements(operator, "out", out)


def check_distinct_elements(operator: str, name: str, tensor: torch.Tensor) -> None:
    """A tensor that is written must not be an expanded one."""
    if has_memory(tensor) and tensor.numel():
        reach = 0  # how far the dimensions with smaller strides extend
        for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
            if size > 1 and step <= reach:
                raise ValueError(f"{operator}: `{name}` has elements that may share memory")
            reach += step * (size - 1)


def check_no_gradient(operator: str, *tensors: torch.Tensor | None) -> None:
    """As in torch, a call with `out` cannot be differentiated."""
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        raise RuntimeError(f"{operator}: `out` cannot be used where a gradient is needed")


def has_memory(tensor: torch.Tensor) -> bool:
    """False for the stand-ins that tracers and function transforms pass, which have no address."""
    traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    return not traced and type(tensor) in (torch.Tensor, torch.nn.Parameter)


def overlaps(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two tensors have a byte in common. Interleaved views of one buffer do not."""
    first, second = a.untyped_storage(), b.untyped_storage()
    gap = second.data_ptr() - first.data_ptr()
    if gap >= first.nbytes() or -gap >= second.nbytes() or a.device != b.device or a.is_meta:
        return False
    try:
        return np.shares_memory(_addresses(a), _addresses(b), max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _addresses(tensor: torch.Tensor) -> np.ndarray:
    """An array at the tensor's addresses, for NumPy to reason about. It must never be read."""
    size = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr() or 1, True),  # an empty tensor's is null, which NumPy refuses
        "shape": tuple(tensor.shape),
        "strides": tuple(step * size for step in tensor.stride()),
        "typestr": f"<u{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
