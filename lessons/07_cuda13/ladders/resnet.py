"""ResNet-50 in inference: as it is, patched, and with each convolution's followers fused in."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn

import hpclab
from hpclab.course import Study, Work, Yardstick, measuring, timing
from hpclab.course.checking import WrongResultError
from hpclab.course.lessons import Lesson

from .kernel_times import kernel_times

SHAPE = 128, 224, 224
_STAGES = (64, 3), (128, 4), (256, 6), (512, 3)  # the narrow width, and the number of blocks


def _normed(channels: int, filters: int, taps: int, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(channels, filters, taps, stride, taps // 2, bias=False)
    norm = nn.BatchNorm2d(filters)
    nn.init.kaiming_normal_(conv.weight)
    for each in norm.weight, norm.running_var:
        nn.init.uniform_(each, 0.5, 1.0)  # type: ignore[arg-type]
    for each in norm.bias, norm.running_mean:
        nn.init.normal_(each, std=0.1)  # type: ignore[arg-type]
    return [conv, norm]


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.relu = nn.ReLU(inplace=True)
        narrow = [*_normed(channels, width, 1), self.relu, *_normed(width, width, 3, stride)]
        self.branch = nn.Sequential(*narrow, self.relu, *_normed(width, 4 * width, 1))
        projects = channels != 4 * width
        self.shortcut = nn.Sequential(*_normed(channels, 4 * width, 1, stride) if projects else [])

    def forward(self, x: Tensor) -> Tensor:
        out = self.branch(x)
        out += self.shortcut(x)
        return self.relu(out)


def resnet50(device: torch.device) -> nn.Module:
    """He et al.'s network, with torchvision's strides and random weights, for inference."""
    with device:
        layers, channels = [*_normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
        for width, blocks in _STAGES:
            for block in range(blocks):
                layers.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
                channels = 4 * width
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]
    model = nn.Sequential(*layers).eval().requires_grad_(False)
    return model.to(torch.bfloat16, memory_format=torch.channels_last)  # type: ignore[call-overload]


def images(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor]:
    return (torch.randn(*shape, 3, dtype=torch.bfloat16, device=device).permute(0, 3, 1, 2),)


def check(ours: nn.Module, model: nn.Module, x: Tensor) -> None:
    """The logits may be off by twice what the model's own are, from the CPU's in float32."""
    some = [0, len(x) // 2, -1]
    exact = copy.deepcopy(model).cpu().float()(x[some].cpu().float())
    error, own = ((each(x)[some].cpu() - exact).norm().item() for each in (ours, model))
    if not error <= 2 * own:
        raise WrongResultError(f"ResNet's logits are off by {error:.3g}, and torch's by {own:.3g}")


def race(device: torch.device) -> dict[str, Any]:
    model, (x,) = resnet50(device), images(SHAPE, device)
    fused = hpclab.fuse_for_inference(model)
    check(fused, model, x)
    rivals: dict[str, Any] = {"hpclab": fused, "eager": model, "compile": measuring.compiled(model)}
    times = timing.time_on_device({name: [functools.partial(f, x)] for name, f in rivals.items()})
    beside = {"compile": times.pop("compile").us}
    return measuring.row_of(times) | {"beside": beside}


def fuse_in(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """The time and the kernels of each form of the model."""
    model, (x,) = resnet50(device), images(SHAPE, device)
    patched = copy.deepcopy(model)
    hpclab.patch(patched)
    check(patched, model, x)
    forms = {"PyTorch": model, "patched": patched, "fused": hpclab.fuse_for_inference(model)}
    calls = {name: functools.partial(form, x) for name, form in forms.items()}
    times = timing.race(calls)
    return [
        {"form": name, "us": times[name], "kernels": kernel_times(call)}
        for name, call in calls.items()
    ]


@functools.cache
def _planner() -> nn.Module:
    return hpclab.fuse_for_inference(resnet50(torch.device("meta")))


def _plan(x: Tensor) -> Tensor:
    return _planner()(x)


INFERENCE = Work(
    "ResNet-50, bfloat16 NHWC, batch 128, with batch norm folded and fused",
    images,
    SHAPE,
    (1, 32, 32),
    _plan,
    ["eager"],
)

RESNET = Study(
    "resnet",
    fuse_in,
    ["convolution/final.cu", "convolution/windows.cu"],
    [Yardstick("resnet-infer", INFERENCE, _plan, 1.50, 2.50, target="sm_90", race=race)],
)
