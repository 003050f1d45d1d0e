"""Convolutions on Hopper: the choice of kernels, each tiling, random windows, and many launches."""

import random
from functools import partial

import pytest
import torch

import hpclab
from hpclab.ops.convolution import hopper_gradient, hopper_windows
from hpclab.ops.gemm.hopper_tiling import Tiling
from hpclab.runtime import watch
from tests.ops.case import Make, check
from tests.ops.cases import convolution as cases
from tests.ops.cases.convolution import BF16, F16, F32, nhwc
from tests.ops.mixed_launches import check_mixed_launches

pytestmark = pytest.mark.usefixtures("on_hopper")


def names(launches):
    return [launch.kernel.name.partition("<")[0].rpartition("::")[2] for launch in launches]


def planes(x):
    return x


WINDOWS, PATCHES, PORTABLE = "convolve_windows", "convolve_patches", "implicit_gemm"


@pytest.mark.parametrize(
    ("weight", "settings", "kernels"),
    [
        ((64, 64, 3, 3), {}, [PATCHES]),
        ((64, 64, 3, 3), {"dtype": F16, "activation": "gelu"}, [PATCHES]),
        ((64, 64, 3, 3), {"stride": 2}, [WINDOWS]),
        ((64, 64, 3, 3), {"dilation": 2}, [WINDOWS]),
        ((256, 256, 3, 3), {}, [WINDOWS]),
        ((256, 64, 1, 1), {}, [WINDOWS]),
        ((64, 64, 3, 3), {"view": planes}, ["repack", "repack", PATCHES, "transpose"]),
        ((64, 64, 1, 1), {"view": planes}, ["repack", PORTABLE]),
        ((64, 64, 1, 1), {"dtype": F32}, [PORTABLE]),
        ((64, 64, 3, 3), {"groups": 2}, [PORTABLE]),
        ((64, 16, 3, 3), {}, [PORTABLE]),
        ((68, 64, 3, 3), {}, [PORTABLE]),
        ((64, 64, 3, 3), {"stride": 9}, [PORTABLE]),
        ((64, 64, 3, 3), {"padding": 129}, [PORTABLE]),
        ((64, 64, 3, 3), {"padding": 128, "dilation": 128}, [PORTABLE]),
        ((64, 64, 3, 3), {"algorithm": "direct"}, ["direct"]),
        ((64, 3, 7, 7), {}, ["stem"]),
    ],
)
def test_the_choice_of_kernels(weight, settings, kernels):
    settings = {"dtype": BF16, "view": nhwc} | settings
    dtype, view = settings.pop("dtype"), settings.pop("view")
    shapes = (8, weight[1] * settings.get("groups", 1), 58, 58), weight
    with watch() as launches:
        x, w = (view(torch.empty(shape, dtype=dtype, device="meta")) for shape in shapes)
        hpclab.conv2d(x, w, **settings)
    assert names(launches) == kernels


@pytest.mark.parametrize(("stride", "phases"), [(1, 1), (2, 4)])
def test_the_gradients_copy_no_operand(stride, phases):
    x, w = (
        t.requires_grad_()
        for t in cases.layer(128, 256, 256, (14, 14), view=nhwc)(Make(BF16, "meta"))[:2]
    )
    y = hpclab.conv2d(x, w, stride=stride, padding=1)
    with watch() as launches:
        torch.autograd.grad(y, (x, w), torch.empty_like(y))
    assert names(launches) == [*[WINDOWS] * phases, "weight_gradient", "add_splits"]


def seeds(on_cpu, on_gpu):
    gpu = [pytest.param("cuda", seed, marks=pytest.mark.gpu) for seed in range(on_gpu)]
    return pytest.mark.parametrize(("device", "seed"), [*(("cpu", s) for s in range(on_cpu)), *gpu])


@seeds(6, 60)
def test_random_windows(device, seed):
    draw, most = random.Random(seed), 4 if device == "cpu" else 30

    def pair(low, high):
        return draw.randint(low, high), draw.randint(low, high)

    taps, stride, dilation, padding = pair(1, 3), pair(1, 3), pair(1, 3), pair(0, 3)
    channels, filters = (8 * each for each in pair(4, 4 + most))
    spans = [(t - 1) * d + 1 for t, d in zip(taps, dilation, strict=True)]
    settings = {"stride": stride, "dilation": dilation, "padding": padding}
    if seed % 2:
        row, weight = cases.conv2d, (filters, channels)
        least = [span - 2 * pad for span, pad in zip(spans, padding, strict=True)]
    else:
        row, weight = cases.conv_transpose2d, (channels, filters)
        least = [(2 * p - s) // u + 2 for s, p, u in zip(spans, padding, stride, strict=True)]
        settings["output_padding"] = [draw.randrange(step) for step in stride]
    size = [max(each, 2) + draw.randrange(most) for each in least]
    shapes = (draw.randint(1, 3), channels, *size), (*weight, *taps), (filters,)
    case = row("", cases.random(*shapes, view=nhwc), **settings)
    with watch() as launches:
        check(case, case.inputs(Make(BF16, device, seed)))
    assert WINDOWS in names(launches) and PORTABLE not in names(launches)


def check_tiling(tiling, images, device, monkeypatch, case=None):
    """The last tile hangs over the pixels and the filters, and K ends within a chunk."""
    monkeypatch.setattr(hopper_windows, "choose", lambda *_: tiling)
    filters = tiling.columns * tiling.cluster_columns + 8
    inputs = cases.layer(images, 72, filters, (7, 5), (2, 1), view=nhwc)
    inputs = cases.with_residual(inputs, (images, filters, 6, 5), nhwc)
    row = cases.fused("", inputs, BF16, None, case=case)
    with watch() as launches:
        check(row, row.inputs(Make(BF16, device)))
    assert tiling.name in launches[0].kernel.name


@pytest.mark.sanitize
def test_a_cluster_shares_windows_and_a_residual_takes_two_stages(device, monkeypatch):
    check_tiling(Tiling(192, 128, 1, 2, slots=1), 14, device, monkeypatch, cases.FORWARD)


@pytest.mark.parametrize("filters", [64, 192], ids=["the same filters", "other filters"])
def test_later_tiles_find_their_filters_in_the_ring(filters, device, monkeypatch):
    """Three tiles across do not divide the emulator's SMs, so there a block's filters change."""
    monkeypatch.setattr(hopper_windows, "choose", lambda *_: Tiling(64, 64))
    images = 14 if device.type == "cpu" else 500
    row = cases.conv2d(
        "", cases.layer(images, 256, filters, (8, 8), (1, 1), view=nhwc), case=cases.FORWARD
    )
    check(row, row.inputs(Make(BF16, device)))


@pytest.mark.gpu
@pytest.mark.parametrize("tiling", hopper_windows.TILINGS, ids=lambda each: each.name)
def test_every_tiling(tiling, monkeypatch):
    for images in 1, 14, 1001:
        check_tiling(tiling, images, "cuda", monkeypatch, cases.FORWARD)


@pytest.mark.gpu
@pytest.mark.parametrize("tiling", hopper_gradient.TILINGS, ids=lambda each: each.name)
def test_every_tiling_of_the_weight_gradient(tiling, monkeypatch):
    """Small integers, whose sums are exact."""
    x, w = (t.round() for t in cases.layer(9, 128, 136, (13, 11), view=nhwc)(Make(F16, "cuda"))[:2])
    y = hpclab.conv2d(x, w.requires_grad_(), padding=1)
    dy = y.detach().sign()
    exact = torch.nn.grad.conv2d_weight(x.cpu().double(), w.shape, dy.cpu().double(), padding=1)
    for parts in 2, 21:
        monkeypatch.setattr(hopper_gradient, "choose", lambda _, parts=parts: (tiling, parts))
        with watch():
            assert torch.equal(torch.autograd.grad(y, w, dy, retain_graph=True)[0].cpu(), exact)


@pytest.mark.gpu
def test_ten_thousand_mixed_launches_give_the_same_bits():
    """Launches overlap, and each gradient reads what the launches just before it wrote."""
    draw, make, chains, kernels = random.Random(0), Make(BF16, "cuda"), [], set()

    def chain(x, w, bias, skip, stride):
        y = hpclab.conv2d(x, w, bias, stride, w.shape[2] // 2, residual=skip)
        return y.detach(), *torch.autograd.grad(y, (x, w), y.detach())

    for _ in range(24):
        channels, filters = draw.choices([40, 64, 64, 128, 256], k=2)
        images, side = draw.choice([(1, 7), (3, 28), (40, 14), (64, 7), (8, 56)])
        taps, stride = draw.choice([(1, 1), (3, 1), (3, 1), (3, 2), (1, 2)])
        x, w, bias = cases.layer(images, channels, filters, (side,) * 2, (taps,) * 2, 1, nhwc)(make)
        skip = nhwc(make.randn(images, filters, *[-(-side // stride)] * 2))
        given = x.requires_grad_(), w.requires_grad_(), bias, draw.choice([None, skip]), stride
        with watch() as launches:
            chains.append((partial(chain, *given), chain(*given)))
        kernels.update(names(launches))
        with hpclab.target("sm_80"):
            for ours, portable in zip(chains[-1][1], chain(*given), strict=True):
                assert (ours - portable).float().norm() < 2**-6 * portable.float().norm()
    assert kernels >= {WINDOWS, PATCHES, "weight_gradient"}
    check_mixed_launches(chains, draw)
