"""A linear layer that keeps its weights in four or eight bits."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hpclab.nn import quantized_format
from hpclab.nn.quantized_format import QUANTIZED_KEYS, SCHEMES, WEIGHT_ONLY, Layout
from hpclab.ops import checks
from hpclab.ops.gemm import arguments, scaled_mm
from hpclab.ops.quantization import dequantize, int8_matmul, quantize, weight_only_linear

_NAME = "QuantizedLinear"
_INT4_GROUP = 128


class QuantizedLinear(nn.Module):
    """`torch.nn.Linear` with quantized weights. Make one with `from_linear` or `from_state_dict`.

    The constructor gives zero weights, for `load_state_dict` to replace. `.half()` and its kin
    convert the bias alone: the scales stay float32. The result has the input's dtype.

    Args:
        scheme: "int4" and "int8" quantize the weights alone, and pass gradients to the input and
            the bias. "w8a8" (int8) and "fp8" (e4m3) also quantize each row of the input as it
            comes, and have no gradient.
        group_size: How many neighbours in a row of weights share a scale, for the first two
            schemes. The default is 128 for int4, and the whole row for the others.
        symmetric: If not, each scale has a zero point. Only the first two schemes take them.
        dtype: The bias's.
    """

    format: Tensor
    weight: Tensor
    scale: Tensor
    zero_point: Tensor | None
    bias: nn.Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        scheme: str = "int4",
        group_size: int | None = None,
        symmetric: bool = True,
    ) -> None:
        super().__init__()
        self.in_features = k = checks.check_integer(_NAME, "in_features", in_features)
        self.out_features = checks.check_integer(_NAME, "out_features", out_features)
        if group_size is None:
            group_size = _INT4_GROUP if scheme == "int4" else k
        self.group_size = min(checks.check_integer(_NAME, "group_size", group_size), k)
        self.scheme, self.symmetric = scheme, bool(symmetric)
        try:
            layout = self._layout(bool(bias))
        except ValueError as error:
            raise ValueError(f"{_NAME}: {error}") from None

        self.register_buffer("format", torch.tensor(layout.numbers(), device=device))
        self.register_buffer("zero_point", None)
        self.register_parameter("bias", None)
        for name, (shape, (stored, *_)) in layout.tensors().items():
            if name == "bias":
                self.bias = nn.Parameter(torch.zeros(shape, dtype=dtype, device=device))
            else:
                code = 1 if name == "scale" else 0
                if name == "weight" and scheme == "int4" and symmetric:
                    code = 0x88  # two nibbles of 8, which stands for zero
                self.register_buffer(name, torch.full(shape, code, dtype=stored, device=device))

    @classmethod
    def from_linear(
        cls,
        linear: nn.Linear,
        scheme: str = "int4",
        *,
        group_size: int | None = None,
        symmetric: bool = True,
    ) -> "QuantizedLinear":
        """Round a layer's weights to the nearest codes, on its device. It is left as it was."""
        if not isinstance(linear, nn.Linear):
            raise TypeError(f"{_NAME}: `linear` must be a Linear, not {type(linear).__name__}")
        weight, bias = linear.weight.detach(), linear.bias
        checks.check_tensor(_NAME, "linear.weight", weight)
        n, k = weight.shape
        options: dict[str, Any] = {"group_size": group_size, "symmetric": symmetric}
        layer = cls(k, n, bias is not None, "meta", scheme=scheme, **options)
        layer.weight, layer.scale, *zero_point = quantize(
            weight, SCHEMES[scheme], by=layer._by(), symmetric=symmetric
        )
        if not weight.is_meta and layer.scale.isnan().any():
            raise ValueError(f"{_NAME}: `linear.weight` holds a NaN or an infinity")
        layer.zero_point = zero_point[0] if zero_point else None
        layer.format = torch.tensor(layer._layout(bias is not None).numbers(), device=weight.device)
        if bias is not None:
            layer.bias = nn.Parameter(bias.detach().clone(), bias.requires_grad)
        return layer.train(linear.training)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor], prefix: str = "") -> "QuantizedLinear":
        """The layer whose keys start with `prefix`. It takes the tensors over, without a copy.

        Raises:
            ValueError: A tensor is missing or damaged, or comes from a newer release.
        """
        try:
            stored = quantized_format.read(state, prefix)
        except ValueError as error:
            raise ValueError(f"{_NAME}: {error}") from None
        layer = cls(
            stored.in_features,
            stored.out_features,
            stored.bias,
            "meta",
            scheme=stored.scheme,
            group_size=stored.group_size,
            symmetric=stored.symmetric,
        )
        for name in "format", *stored.tensors():
            tensor = state[prefix + name].detach()
            setattr(layer, name, nn.Parameter(tensor) if name == "bias" else tensor)
        return layer

    def forward(self, input: Tensor) -> Tensor:
        if self.scheme in WEIGHT_ONLY:
            tensors = self.weight, self.scale, self.zero_point, self.bias
            return weight_only_linear(input, *tensors, by=self._by())
        given = {"input": input} if self.bias is None else {"input": input, "bias": self.bias}
        input, *bias = arguments.operands(_NAME, **given)
        if input.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"{_NAME}: `input` has shape {tuple(input.shape)}, and its last size must be "
                f"{self.in_features}"
            )
        checks.check_same_device(_NAME, input=input, weight=self.weight)
        values, scale = quantize(input, SCHEMES[self.scheme])
        multiply: Any = scaled_mm if self.scheme == "fp8" else int8_matmul
        rows, scales = values.view(-1, self.in_features), (scale.view(-1, 1), self.scale.t())
        out = multiply(rows, self.weight.t(), *scales, *bias, out_dtype=input.dtype)
        return out.view(*input.shape[:-1], self.out_features)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """The weights that the codes stand for: [out_features, in_features]."""
        return dequantize(self.weight, self.scale, self.zero_point, by=self._by(), dtype=dtype)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, scheme={self.scheme!r}, "
            f"group_size={self.group_size}, symmetric={self.symmetric}"
        )

    def _by(self) -> str | int:
        return "row" if self.group_size == self.in_features else self.group_size

    def _layout(self, bias: bool) -> Layout:
        sizes = self.in_features, self.out_features, self.group_size
        return Layout(self.scheme, *sizes, self.symmetric, bias)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedLinear":
        """The buffers follow a move, but not a change of dtype."""

        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            fixed = any(tensor is buffer for buffer in self._buffers.values())
            return tensor.to(moved.device) if fixed and moved.dtype != tensor.dtype else moved

        return super()._apply(move, recurse)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """The quantized tensors mean nothing apart, so it takes all of them or none."""
        if any(prefix + name in state for name in QUANTIZED_KEYS):
            try:
                stored = quantized_format.read(state, prefix)
                for name, own in vars(self._layout(self.bias is not None)).items():
                    if (theirs := getattr(stored, name)) != own:
                        raise ValueError(
                            f"`{prefix}format` has {name}={theirs!r}, and this layer {own!r}"
                        )
            except ValueError as error:
                others[-1].append(f"{_NAME}: {error}")  # the errors that `load_state_dict` raises
                return
        super()._load_from_state_dict(state, prefix, *others)
