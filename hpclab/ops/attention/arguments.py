"""What the attention operators share: checks of their heads and options, and aligned rows."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks
from hpclab.ops.attention.problem import (
    HEAD_SIZE_STEP,
    LARGEST_HEAD_SIZE,
    LONGEST,
    has_aligned_rows,
)
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.gemm.arguments import check_rank

INTEGERS = (torch.int32, torch.int64)
_ALIGNMENTS = ("top_left", "bottom_right")


def check_head_size(operator: str, name: str, tensor: Tensor) -> None:
    size = tensor.shape[-1]
    if size % HEAD_SIZE_STEP or not 0 < size <= LARGEST_HEAD_SIZE:
        raise ValueError(
            f"{operator}: `{name}` has heads of size {size}; "
            f"supported: multiples of {HEAD_SIZE_STEP} up to {LARGEST_HEAD_SIZE}"
        )


def check_agree(operator: str, what: str, dim: int, **tensors: Tensor) -> None:
    """Two tensors have the same size along `dim`."""
    (first, a), (second, b) = tensors.items()
    if a.shape[dim] != b.shape[dim]:
        raise ValueError(
            f"{operator}: `{first}` of shape {tuple(a.shape)} and `{second}` of shape "
            f"{tuple(b.shape)} must have the same {what}"
        )


def check_integers(operator: str, name: str, tensor: Tensor, rank: int, **batch: Tensor) -> None:
    """Lengths or page numbers: an entry or a row for each sequence of the one tensor `batch`."""
    checks.check_tensor(operator, name, tensor, INTEGERS)
    check_rank(operator, name, tensor, rank, rank)
    checks.check_same_device(operator, **batch, **{name: tensor})
    check_agree(operator, "batch size", 0, **batch, **{name: tensor})


def check_matrices(operator: str, rows: int, query: Tensor, key: Tensor, value: Tensor) -> None:
    """Their tokens lie along the dimension `rows`."""
    check_head_size(operator, "query", query)
    check_head_size(operator, "value", value)
    check_agree(operator, "head size", -1, query=query, key=key)
    check_agree(operator, "number of tokens", rows, key=key, value=value)
    for name, tensor in ("query", query), ("key", key):
        if tensor.shape[rows] > LONGEST:
            raise ValueError(
                f"{operator}: `{name}` has {tensor.shape[rows]} tokens, and the most is {LONGEST}"
            )


def check_groups(operator: str, name: str, query_heads: int, heads: int) -> None:
    if query_heads != heads and (heads == 0 or query_heads % heads):
        raise ValueError(
            f"{operator}: `query` has {query_heads} heads, "
            f"which is no multiple of the {heads} of `{name}`"
        )


def check_flag(operator: str, name: str, value: Any) -> bool:
    if not isinstance(value, (bool, torch.SymBool)):
        raise TypeError(f"{operator}: `{name}` must be a bool, not {type(value).__name__}")
    return bool(value)


def check_number(operator: str, name: str, value: Any) -> float:
    if not isinstance(value, (int, float, numbers.Real, torch.SymInt, torch.SymFloat)):
        raise TypeError(f"{operator}: `{name}` must be a real number, not {type(value).__name__}")
    return float(value)


def check_dropout(operator: str, dropout_p: Any) -> float:
    probability = check_number(operator, "dropout_p", dropout_p)
    if not 0 <= probability <= 1:
        raise ValueError(f"{operator}: `dropout_p` must be from 0 to 1, not {probability}")
    return probability


def check_scale(operator: str, scale: Any) -> float | None:
    return None if scale is None else check_number(operator, "scale", scale)


def scale_of(scale: float | None, query: Tensor) -> float:
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


def check_band(
    operator: str, is_causal: Any, window: Any, alignment: Any
) -> tuple[int | None, int | None, bool]:
    """How far a query sees to the left and to the right, and whether that is from bottom right."""
    if not isinstance(alignment, str) or alignment not in _ALIGNMENTS:
        choices = " or ".join(map(repr, _ALIGNMENTS))
        raise ValueError(f"{operator}: `alignment` is {choices}, not {alignment!r}")
    left = right = None
    if window is not None:
        if not isinstance(window, (tuple, list)) or len(window) != 2:
            raise TypeError(f"{operator}: `window` must be a pair (left, right), not {window!r}")
        left, right = (_check_reach(operator, each) for each in window)
    right = 0 if check_flag(operator, "is_causal", is_causal) else right
    return left, right, alignment == "bottom_right"


def _check_reach(operator: str, reach: Any) -> int | None:
    if reach is None:
        return None
    reach = checks.check_integer(operator, "window", reach)
    if reach < 0:
        raise ValueError(f"{operator}: `window` takes 0 or more, or None for no limit, not {reach}")
    return min(reach, 2**31)


def with_aligned_rows(tensor: Tensor) -> Tensor:
    """The tensor, or a copy of it if the kernels cannot load its rows in packs."""
    if has_aligned_rows(tensor) or not tensor.numel():
        return tensor
    # Never by the dispatcher, as under a profiler: that adds a `copy_`, which a replay would omit.
    return CAST._run((tensor,), tensor.new_empty(tensor.shape), None)
