"""What the matrix products share: checks, autocast and `out`."""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.gemm.batches import multiply_into
from hpclab.ops.gemm.multiply import MULTIPLY
from hpclab.ops.registry import needs_dispatcher

_LARGEST = 2**30
_LONGEST_SUM = 2**31 - 2**16  # the kernels count k in `int`, and round it up to whole tiles


def operands(operator: str, autocast: bool = True, /, **tensors: Tensor) -> list[Tensor]:
    """The tensors, on one device and of one dtype. Autocast gives them its own, as in torch."""
    for name, tensor in tensors.items():
        checks.check_tensor(operator, name, tensor)
    first, *others = given = list(tensors.values())
    dtype, device = first.dtype, first.device
    for other in others:
        if other.device != device:
            checks.check_same_device(operator, **tensors)
    kind = "cuda" if first.is_cuda else "cpu"
    if autocast and torch.is_autocast_enabled(kind) and not first.is_meta:
        dtype = torch.get_autocast_dtype(kind)
        return [each if each.dtype == dtype else CAST(each, dtype=dtype) for each in given]
    for name, tensor in tensors.items():
        if tensor.dtype != dtype:
            first_name = next(iter(tensors))
            raise TypeError(
                f"{operator}: `{name}` is {tensor.dtype}, but `{first_name}` is {dtype}"
            )
    return given


def check_rank(operator: str, name: str, tensor: Tensor, least: int, most: int | None) -> None:
    if tensor.dim() < least or (most is not None and tensor.dim() > most):
        wanted = {least: f"{least}", None: f"{least} or more"}.get(most, f"{least} or {most}")
        raise ValueError(
            f"{operator}: `{name}` must have {wanted} dimensions, "
            f"but its shape is {tuple(tensor.shape)}"
        )


def check_sizes(operator: str, name: str, tensor: Tensor) -> None:
    """For an operator that cannot cut its work into several launches."""
    for size in tensor.shape:
        if size > _LARGEST:
            raise ValueError(
                f"{operator}: `{name}` has shape {tuple(tensor.shape)}, and no size may pass 2^30"
            )


def check_batches(operator: str, input: Tensor, mat2: Tensor) -> None:
    if input.shape[0] != mat2.shape[0]:
        raise ValueError(
            f"{operator}: `input` has {input.shape[0]} matrices, and `mat2` {mat2.shape[0]}"
        )


def check_inner(operator: str, names: tuple[str, str], a: Tensor, b: Tensor, dim: int) -> None:
    """The sum runs over the last dimension of `a`, and over `dim` of `b`."""
    k = a.shape[-1]
    if k != b.shape[dim]:
        raise ValueError(
            f"{operator}: `{names[0]}` of shape {tuple(a.shape)} cannot be multiplied by "
            f"`{names[1]}` of shape {tuple(b.shape)}: the sum has {k} terms in one and "
            f"{b.shape[dim]} in the other"
        )
    if k > _LONGEST_SUM:
        raise ValueError(
            f"{operator}: `{names[0]}` gives a sum of {k} terms, and the most is {_LONGEST_SUM}"
        )


def check_broadcasts(operator: str, name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    fits = tensor.dim() <= len(shape)
    for size, whole in zip(tensor.shape[::-1], shape[::-1], strict=False):
        fits = fits and (size == whole or size == 1)
    if not fits:
        raise ValueError(
            f"{operator}: `{name}` has shape {tuple(tensor.shape)}, "
            f"which does not broadcast to the result's {tuple(shape)}"
        )


def check_factor(operator: str, name: str, value: Any) -> float:
    if isinstance(value, Tensor) and value.dim() == 0 and not value.requires_grad:
        value = value.item()
    if not isinstance(value, (int, float, numbers.Real, torch.SymInt, torch.SymFloat)):
        raise TypeError(f"{operator}: `{name}` must be a real number, not {type(value).__name__}")
    return float(value)


def check_out(operator: str, out: Tensor, shape: Sequence[int], **factors: Tensor) -> None:
    """A product reads each element of its factors many times, so `out` may overlap neither."""
    like = next(iter(factors.values()))
    checks.check_out(operator, out, shape, like.dtype, like.device)
    checks.check_no_gradient(operator, *factors.values(), out)
    for name, factor in factors.items():
        if checks.has_memory(out) and checks.overlaps(factor, out):
            raise ValueError(f"{operator}: `out` overlaps `{name}`")


def write(
    out: Tensor,
    a: Tensor,
    b: Tensor,
    addend: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
) -> Tensor:
    """Put the product in a checked `out`."""
    if needs_dispatcher((out, a, b, addend), has_out=True):
        return out.copy_(MULTIPLY(a, b, addend, alpha, beta))
    torch.autograd.graph.increment_version(out)
    return multiply_into(out, a, b, addend, alpha, beta)
