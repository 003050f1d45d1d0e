"""What a quantized layer stores, and the checks of a `state_dict` that claims to hold one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hpclab.ops.checks import FLOATS
from hpclab.ops.layout import ceil_div
from hpclab.ops.quantization.schemes import FORMATS

VERSION = 1

# A file names its scheme by the position here, so a new one goes at the end.
SCHEMES = {
    "int4": torch.int4,  # type: ignore[attr-defined]
    "int8": torch.int8,
    "w8a8": torch.int8,
    "fp8": torch.float8_e4m3fn,
}
WEIGHT_ONLY = ("int4", "int8")
QUANTIZED_KEYS = ("format", "weight", "scale", "zero_point")


@dataclass(frozen=True)
class Layout:
    """All that decides which tensors a layer has. The tensor `format` holds it."""

    scheme: str
    in_features: int
    out_features: int
    group_size: int
    symmetric: bool
    bias: bool

    def __post_init__(self) -> None:
        if self.scheme not in SCHEMES:
            raise ValueError(f"`scheme` is {self.scheme!r}, not one of {', '.join(SCHEMES)}")
        for name in "in_features", "out_features", "group_size":
            if (size := getattr(self, name)) < 1:
                raise ValueError(f"`{name}` is {size}, and must be positive")
            if self.scheme == "int4" and name != "out_features" and size % 2:
                raise ValueError(f"`{name}` is {size}, but int4 packs two weights in a byte")
        if self.scheme not in WEIGHT_ONLY and self.group_size != self.in_features:
            raise ValueError(f"{self.scheme} has one scale a row, so it takes no `group_size`")
        if self.scheme not in WEIGHT_ONLY and not self.symmetric:
            raise ValueError(f"{self.scheme} has no zero points, so it must be `symmetric`")

    def numbers(self) -> list[int]:
        scheme = list(SCHEMES).index(self.scheme)
        sizes = self.in_features, self.out_features, self.group_size
        return [VERSION, scheme, *sizes, int(self.symmetric), int(self.bias)]

    def tensors(self) -> dict[str, tuple[tuple[int, ...], tuple[torch.dtype, ...]]]:
        """The shape of each tensor but `format`, and the dtypes that it may have."""
        codes, n = FORMATS[SCHEMES[self.scheme]], self.out_features
        groups = n, ceil_div(self.in_features, self.group_size)
        return {
            "weight": ((n, self.in_features // codes.per_byte), (codes.stored,)),
            "scale": (groups, (torch.float32,)),
            **({} if self.symmetric else {"zero_point": (groups, (codes.stored,))}),
            **({"bias": ((n,), FLOATS)} if self.bias else {}),
        }


def read(state: Mapping[str, Any], prefix: str) -> Layout:
    """The layout of the layer whose keys start with `prefix`, once all its tensors are checked.

    Raises:
        ValueError: It names the key that is missing, damaged or from a newer release.
    """
    layout = _read_format(state, prefix + "format")
    expected = layout.tensors()
    for name in "zero_point", "bias":
        if name not in expected and prefix + name in state:
            raise ValueError(f"`{prefix}{name}` is there, but `{prefix}format` says it is not")
    for name, (shape, dtypes) in expected.items():
        tensor = _tensor(state, prefix + name)
        if tensor.shape != shape or tensor.dtype not in dtypes:
            raise ValueError(
                f"`{prefix}{name}` is {tensor.dtype} {tuple(tensor.shape)}, but `{prefix}format` "
                f"calls for {' or '.join(map(str, dtypes))} {shape}"
            )
    scale = state[prefix + "scale"]
    if not (scale.isfinite() & (scale > 0)).all():
        raise ValueError(f"`{prefix}scale` is damaged: a scale must be finite and positive")
    if layout.scheme == "int4" and not layout.symmetric and state[prefix + "zero_point"].max() > 15:
        raise ValueError(f"`{prefix}zero_point` is damaged: an int4 zero point is at most 15")
    return layout


def _tensor(state: Mapping[str, Any], key: str) -> Tensor:
    if key not in state:
        raise ValueError(f"`{key}` is missing")
    tensor = state[key]
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_meta:
        raise ValueError(f"`{key}` is not a dense tensor with values")
    return tensor


def _read_format(state: Mapping[str, Any], key: str) -> Layout:
    if key not in state:
        raise ValueError(f"`{key}` is missing. Float weights go through `from_linear`")
    tensor = _tensor(state, key)
    if tensor.dtype != torch.int64 or tensor.dim() != 1 or not len(tensor):
        raise ValueError(f"`{key}` is damaged: it is {tensor.dtype} {tuple(tensor.shape)}")
    version, *fields = tensor.tolist()
    if version > VERSION:
        raise ValueError(
            f"`{key}` has version {version}, and this hpclab reads up to {VERSION}: upgrade it"
        )
    if version < 1 or len(fields) != 6:
        raise ValueError(f"`{key}` is damaged: it holds {tensor.tolist()}")
    scheme, k, n, group_size, symmetric, bias = fields
    if not 0 <= scheme < len(SCHEMES) or not {symmetric, bias} <= {0, 1} or group_size > k:
        raise ValueError(f"`{key}` is damaged: it holds {tensor.tolist()}")
    try:
        return Layout(list(SCHEMES)[scheme], k, n, group_size, bool(symmetric), bool(bias))
    except ValueError as error:
        raise ValueError(f"`{key}` is damaged: {error}") from None
