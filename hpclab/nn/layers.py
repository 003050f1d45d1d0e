"""Torch's layers with weights, and its pooling, on the library's operators."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from hpclab.nn.drop_in import DropIn
from hpclab.ops import convolution, elementwise, gemm, reduction


class Linear(DropIn, nn.Linear):
    """`torch.nn.Linear`."""

    _family = "gemm"

    def forward(self, input: Tensor) -> Tensor:
        return gemm.linear(input, self.weight, self.bias)


class Embedding(DropIn, nn.Embedding):
    """`torch.nn.Embedding`, without `max_norm`, `scale_grad_by_freq` and `sparse`."""

    _family = "elementwise"

    @staticmethod
    def _objection(module: nn.Embedding) -> str | None:
        if module.max_norm is not None or module.scale_grad_by_freq or module.sparse:
            return "`max_norm`, `scale_grad_by_freq` and `sparse` are not supported"
        return None

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return elementwise.embedding(input, self.weight, self.padding_idx, *options)


class LayerNorm(DropIn, nn.LayerNorm):
    """`torch.nn.LayerNorm`."""

    _family = "reduction"

    def forward(self, input: Tensor) -> Tensor:
        return reduction.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(DropIn, nn.RMSNorm):
    """`torch.nn.RMSNorm`."""

    _family = "reduction"

    def forward(self, x: Tensor) -> Tensor:
        return reduction.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(DropIn, nn.GroupNorm):
    """`torch.nn.GroupNorm`."""

    _family = "reduction"

    def forward(self, input: Tensor) -> Tensor:
        return reduction.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(DropIn):
    _family = "reduction"

    def forward(self: Any, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        running, momentum = (self.running_mean, self.running_var), self.momentum or 0.0
        if self.training and not self.track_running_stats:
            running = None, None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:  # the plain mean of all batches so far
                momentum = 1 / float(self.num_batches_tracked)
        training = self.training or running[0] is None
        return reduction.batch_norm(
            input, *running, self.weight, self.bias, training, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d`."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d`."""


def convolve(layer: Any, input: Tensor, extra: Sequence[int] | None = None, **fused: Any) -> Tensor:
    """What a convolution's layer computes. `extra` takes the place of its `output_padding`."""
    weights, padding = (layer.weight, layer.bias), layer.padding
    if layer.transposed:
        window = layer.stride, padding, extra or layer.output_padding, layer.groups, layer.dilation
        return convolution.conv_transpose2d(input, *weights, *window, **fused)
    if layer.padding_mode != "zeros":
        amounts = layer._reversed_padding_repeated_twice
        input, padding = functional.pad(input, amounts, layer.padding_mode), 0
    operator = convolution.conv1d if isinstance(layer, nn.Conv1d) else convolution.conv2d
    return operator(input, *weights, layer.stride, padding, layer.dilation, layer.groups, **fused)


class Conv1d(DropIn, nn.Conv1d):
    """`torch.nn.Conv1d`."""

    _family = "convolution"

    def forward(self, input: Tensor) -> Tensor:
        return convolve(self, input)


class Conv2d(DropIn, nn.Conv2d):
    """`torch.nn.Conv2d`."""

    _family = "convolution"

    def forward(self, input: Tensor) -> Tensor:
        return convolve(self, input)


class ConvTranspose2d(DropIn, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d`."""

    _family = "convolution"

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        window: Any = self.stride, self.padding, self.kernel_size, 2, self.dilation
        return convolve(self, input, self._output_padding(input, output_size, *window))


class MaxPool2d(DropIn, nn.MaxPool2d):
    """`torch.nn.MaxPool2d`."""

    _family = "convolution"

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return convolution.max_pool2d(input, *window, self.ceil_mode, self.return_indices)


class AvgPool2d(DropIn, nn.AvgPool2d):
    """`torch.nn.AvgPool2d`."""

    _family = "convolution"

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return convolution.avg_pool2d(input, *window, self.count_include_pad, self.divisor_override)


class AdaptiveAvgPool2d(DropIn, nn.AdaptiveAvgPool2d):
    """`torch.nn.AdaptiveAvgPool2d`."""

    _family = "convolution"

    def forward(self, input: Tensor) -> Tensor:
        return convolution.adaptive_avg_pool2d(input, self.output_size)  # type: ignore[arg-type]


class CrossEntropyLoss(DropIn, nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss`, for class indices."""

    _family = "reduction"

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return reduction.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
