"""What the norms' arguments have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.layout import PACK_BYTES

_RMS_EPS = torch.finfo(torch.float32).eps


def check_number(operator: str, name: str, value: Any) -> float:
    if not isinstance(value, (int, float, np.number)) or isinstance(value, bool):
        raise TypeError(f"{operator}: `{name}` must be a number, not {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"{operator}: `{name}` must be zero or more, not {value}")
    return float(value)


def rms_eps(operator: str, eps: float | None) -> float:
    return _RMS_EPS if eps is None else check_number(operator, "eps", eps)


def sum_dtype(input: Tensor, residual: Tensor) -> torch.dtype:
    return input.dtype if input.dtype == residual.dtype else torch.float32


def check_companions(
    operator: str, input: Tensor, shape: Sequence[int], **tensors: Tensor | None
) -> None:
    """Each of `tensors` is None, or has `shape` and is on `input`'s device."""
    for name, tensor in tensors.items():
        if tensor is not None:
            checks.check_tensor(operator, name, tensor)
            if tuple(tensor.shape) != tuple(shape):
                raise ValueError(
                    f"{operator}: `{name}` has shape {tuple(tensor.shape)}, not {tuple(shape)}"
                )
    checks.check_same_device(operator, input=input, **tensors)


def check_channels(operator: str, input: Tensor, **vectors: Tensor | None) -> None:
    """`input` is (N, C, ...), and each of `vectors` is None or has an entry for each channel."""
    checks.check_tensor(operator, "input", input)
    if input.dim() < 2:
        raise ValueError(f"{operator}: `input` has shape {tuple(input.shape)}, not (N, C, ...)")
    check_companions(operator, input, input.shape[1:2], **vectors)


def wanted_dtype(ctx: Any, index: int, tensor: Tensor | None) -> torch.dtype | None:
    """The dtype of an optional argument's gradient, or None if nobody asks for it."""
    return tensor.dtype if tensor is not None and ctx.needs_input_grad[index] else None


def gradient_like(input: Tensor, shape: Sequence[int], dtype: torch.dtype | None) -> Tensor:
    """Room for a gradient. An operator cannot return None, so an unwanted one is empty."""
    return input.new_empty(shape, dtype=dtype) if dtype else input.new_empty(0)


def widest_pack(run: int, *tensors: Tensor | None) -> int:
    """The most elements that one instruction can move in each tensor, given rows of `run`."""
    present = [tensor for tensor in tensors if tensor is not None]
    width = PACK_BYTES // max(tensor.element_size() for tensor in present)
    while run % width or any(t.data_ptr() % (width * t.element_size()) for t in present):
        width //= 2
    return width
