"""The formats, what shares a scale, and the shapes and checks that follow from the two."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hpclab.ops import checks


class Format(NamedTuple):
    """A type of `formats.cuh`, and how a tensor holds its codes."""

    name: str
    stored: torch.dtype
    per_byte: int = 1


INT4: torch.dtype = torch.int4  # type: ignore[attr-defined]  # torch's stubs lack it
FORMATS = {
    torch.int8: Format("Int8", torch.int8),
    INT4: Format("Int4", torch.uint8, 2),
    torch.float8_e4m3fn: Format("E4M3", torch.float8_e4m3fn),
    torch.float8_e5m2: Format("E5M2", torch.float8_e5m2),
}
STORED_AS = {format.stored: format for format in FORMATS.values()}

# The registered operators take `by` as one integer: a group's length, or one of these.
TENSOR, ROW = 0, -1


def check_format(operator: str, dtype: Any, name: str, input: Tensor) -> Format:
    checks.check_dtype(operator, "dtype", dtype, tuple(FORMATS))
    format = FORMATS[dtype]
    if format.per_byte == 2 and (input.dim() == 0 or input.shape[-1] % 2):
        raise ValueError(
            f"{operator}: int4 packs two values in a byte, so the last size of `{name}` must be "
            f"even, and its shape is {tuple(input.shape)}"
        )
    return format


def check_by(operator: str, by: Any, format: Format, rank: int) -> int:
    if isinstance(by, str):
        if by not in ("tensor", "row"):
            raise ValueError(f'{operator}: `by` is {by!r}, not "tensor", "row" or a group\'s size')
        return ROW if by == "row" and rank else TENSOR
    size = checks.check_integer(operator, "by", by)
    if size < 1 or size % format.per_byte:
        kind = "positive and, for int4, even" if format.per_byte == 2 else "positive"
        raise ValueError(f"{operator}: `by` is {size}, and a group's size must be {kind}")
    return size if rank else TENSOR


def scale_shape(shape: Sequence[int], by: int) -> tuple[int, ...]:
    if by == TENSOR:
        return ()
    return *shape[:-1], 1 if by == ROW else (shape[-1] + by - 1) // by


def check_scales(
    operator: str,
    shape: Sequence[int],
    format: Format,
    by: int,
    scale: Tensor,
    zero_point: Tensor | None,
) -> None:
    """They must suit values of `shape`, counted before any packing."""
    checks.check_tensor(operator, "scale", scale)
    wanted = scale_shape(shape, by)
    if not (scale.numel() == 1 if by == TENSOR else tuple(scale.shape) == wanted):
        kind = "tensor" if by == TENSOR else "row" if by == ROW else f"groups of {by}"
        raise ValueError(
            f"{operator}: `scale` has shape {tuple(scale.shape)}, but {tuple(shape)} values by "
            f"{kind} have {wanted}; `by` says what shares a scale"
        )
    if zero_point is not None:
        check_has_zero_points(operator, "zero_point", format)
        checks.check_tensor(operator, "zero_point", zero_point, (format.stored,))
        if zero_point.shape != scale.shape:
            raise ValueError(
                f"{operator}: `zero_point` has shape {tuple(zero_point.shape)}, and `scale` "
                f"{tuple(scale.shape)}"
            )


def check_has_zero_points(operator: str, name: str, format: Format) -> None:
    if format.stored.is_floating_point:
        raise ValueError(f"{operator}: FP8 is always symmetric, so it does not take `{name}`")


def allocate_values(input: Tensor, stored: torch.dtype) -> Tensor:
    if STORED_AS[stored].per_byte == 1:
        return input.new_empty(input.shape, dtype=stored)
    return input.new_empty((*input.shape[:-1], input.shape[-1] // 2), dtype=stored)


def allocate(
    input: Tensor, stored: torch.dtype, by: int, scale_dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor]:
    """The values and the scales."""
    scale = input.new_empty(scale_shape(input.shape, by), dtype=scale_dtype)
    return allocate_values(input, stored), scale
