"""Each drop-in module against its namesake. The operators' own tests cover shapes and dtypes."""

import pytest
import torch
from torch import nn

import hpclab
from hpclab.nn.drop_in import DropIn
from hpclab.runtime import watch
from tests.nn.small_models import assert_close, gradients

ROWS, SIGNALS, IMAGES = (4, 8), (2, 8, 6), (2, 8, 6, 6)
LAYERS = [
    ("Linear", (8, 8), {}, ROWS),
    ("Embedding", (5, 8), {"padding_idx": -2}, ROWS),
    ("LayerNorm", (8,), {"eps": 0.5}, ROWS),
    ("RMSNorm", (8,), {"eps": 0.5}, ROWS),
    ("GroupNorm", (2, 8), {"eps": 0.5}, IMAGES),
    ("BatchNorm1d", (8,), {"momentum": None}, (2, 8, 36)),
    ("BatchNorm2d", (8,), {"momentum": 0.3, "eps": 0.5}, IMAGES),
    ("BatchNorm3d", (8,), {"track_running_stats": False}, (2, 8, 1, 6, 6)),
    ("Conv1d", (8, 8, 3), {"padding": 2, "dilation": 2, "padding_mode": "circular"}, SIGNALS),
    ("Conv2d", (8, 8, 3), {"stride": 2, "padding": (1, 2), "groups": 2}, IMAGES),
    ("ConvTranspose2d", (8, 8, 3), {"stride": 2, "padding": 1, "output_padding": 1}, IMAGES),
    ("MaxPool2d", (3, 2), {"ceil_mode": True}, IMAGES),
    ("AvgPool2d", (3, 2, 1), {"count_include_pad": False}, IMAGES),
    ("AdaptiveAvgPool2d", ((4, None),), {}, IMAGES),
    ("CrossEntropyLoss", (), {"ignore_index": 1, "label_smoothing": 0.1}, ROWS),
    ("ReLU", (), {}, ROWS),
    ("LeakyReLU", (0.3,), {}, ROWS),
    ("SiLU", (), {}, ROWS),
    ("GELU", ("tanh",), {}, ROWS),
    ("Sigmoid", (), {}, ROWS),
    ("Tanh", (), {}, ROWS),
    ("Softmax", (-1,), {}, ROWS),
    ("LogSoftmax", (-1,), {}, ROWS),
]
each_layer = pytest.mark.parametrize("row", LAYERS, ids=lambda row: row[0])


def make(row, device):
    name, args, options, shape = row
    torch.manual_seed(0)
    ours, theirs = (getattr(each, name)(*args, **options).to(device) for each in (hpclab.nn, nn))
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    inputs = [torch.randint(5, shape) if name == "Embedding" else torch.randn(shape)]
    inputs += [torch.tensor([0, 1, 7, 3])] * (name == "CrossEntropyLoss")
    return ours, theirs, [each.to(device) for each in inputs]


def test_every_drop_in_is_tested():
    drop_ins = {name for name in hpclab.nn.__all__ if issubclass(getattr(hpclab.nn, name), DropIn)}
    assert drop_ins == {row[0] for row in LAYERS} | {"Dropout"}


@each_layer
@torch.no_grad()
def test_results_and_state(row, device):
    ours, theirs, inputs = make(row, device)
    for training in True, True, False:
        with watch() as launches:
            assert_close(ours.train(training)(*inputs), theirs.train(training)(*inputs))
        assert launches
        assert_close(ours.state_dict(), theirs.state_dict())


@each_layer
@pytest.mark.gpu
def test_gradients(row):
    found = []
    *layers, (input, *rest) = make(row, "cuda")
    for layer in layers:
        x = input.clone().requires_grad_(input.is_floating_point())
        layer(x, *rest).sin().sum().backward()
        found.append(gradients(layer) | ({"input": x.grad} if x.requires_grad else {}))
    assert_close(*found)


@pytest.mark.parametrize("name", ["ReLU", "SiLU"])
def test_in_place_changes_the_input(name, device):
    found = []
    for library in hpclab.nn, nn:
        layer = getattr(library, name)(inplace=True)
        x = torch.linspace(-2, 2, 32, device=device).view(ROWS).requires_grad_()
        tracked, plain = x * 2, x.detach() * 2
        assert layer(tracked) is tracked
        with torch.no_grad():
            assert layer(plain) is plain
        (grad,) = torch.autograd.grad(tracked, x, x.detach())
        found.append({"tracked": tracked, "plain": plain, "grad": grad})
    assert_close(*found)


@pytest.mark.parametrize("tracked", [False, True])
def test_relu_in_place_copies_nothing_even_under_the_profiler(tracked):
    x = torch.randn(ROWS, requires_grad=tracked) * 2
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        hpclab.nn.ReLU(inplace=True)(x)
    names = {event.name for event in profile.function_events}
    assert x.min() == 0 and not names & {"aten::clone", "aten::copy_"}


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout(inplace, device):
    layer, x = hpclab.nn.Dropout(0.75, inplace), torch.ones(4096, device=device)
    assert layer.eval()(x) is x
    y = layer.train()(x)
    assert (y is x) == inplace
    assert set(y.tolist()) == {0, 4} and 0.85 < y.mean() < 1.15


def test_a_transposed_convolution_takes_an_output_size(device):
    ours, theirs, (x,) = make(LAYERS[10], device)
    with torch.no_grad():
        assert_close(ours(x, [11, 12]), theirs(x, [11, 12]))
