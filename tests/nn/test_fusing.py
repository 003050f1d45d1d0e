"""`fuse_for_inference` takes in what it may, and nothing that would change the result."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import hpclab
from hpclab.nn.fused_convolution import FusedConvolution
from hpclab.runtime import watch
from tests.nn.small_models import assert_close


class Block(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula
        self.conv, self.other = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1, bias=False)
        self.up = nn.ConvTranspose2d(8, 8, 3, padding=1, groups=2)
        self.norm, self.bare = nn.BatchNorm2d(8, eps=0.1), nn.BatchNorm2d(8, affine=False)
        self.live = nn.BatchNorm2d(8, track_running_stats=False)
        self.relu, self.drop = nn.ReLU(inplace=True), nn.Dropout()
        for tensor in self.state_dict().values():
            if tensor.dim() == 1:
                tensor.uniform_(0.2, 1)

    def forward(self, x):
        return self.formula(self, x)


def read_twice(m, x):
    y = m.conv(x)
    return m.norm(y).relu() * y


def input_changes_before_the_sum(m, x):
    y = m.conv(x)
    m.relu(x)
    return y + x


def sum_changes_the_other(m, x):
    x.add_(m.conv(x))
    return x


def sum_in_place(m, x):
    y = m.conv(x)
    y += x
    return m.relu(y)


def sum_seen_by_another_name(m, x):
    y = alias = m.conv(x)
    y += x
    return alias


def view_changes_before_the_sum(m, x):
    y, half = m.conv(x), x[:, :4]
    half *= 2
    return y + x


def number_keeps_its_value(m, x):
    size = larger = x.size(0)
    larger += 1
    return m.conv(x) * size * larger


# The formula, and the nodes that are left of it.
FORMULAS = {
    "all": (lambda m, x: m.relu(x + m.drop(m.norm(m.conv(x)))), 1),
    "shortcut": (lambda m, x: torch.add(m.norm(m.conv(x)), m.bare(m.other(x))).relu(), 2),
    "shared": (lambda m, x: functional.relu(m.bare(m.conv(m.norm(m.conv(x))))), 2),
    "transposed": (lambda m, x: m.norm(m.up(x)).add_(x).relu_(), 1),
    "broadcast": (lambda m, x: m.relu(m.conv(x) + x[:, :, :1]), 2),
    "number": (lambda m, x: m.relu(m.conv(x) + x.size(0)), 2),
    "alpha": (lambda m, x: torch.add(m.conv(x), x, alpha=2), 2),
    "sum last": (lambda m, x: m.relu(m.conv(x)) + x, 2),
    "read twice": (read_twice, 4),
    "input changes": (input_changes_before_the_sum, 3),
    "other changes": (sum_changes_the_other, 2),
    "+=": (sum_in_place, 1),
    "+= with an alias": (sum_seen_by_another_name, 2),
    "*= of a view": (view_changes_before_the_sum, 4),
    "+= of a number": (number_keeps_its_value, 5),
    "batch statistics": (lambda m, x: m.live(m.conv(x)), 2),
}
ACTIVATIONS = {
    "silu": [nn.SiLU(), functional.silu],
    "gelu": [nn.GELU(), functional.gelu],
    "gelu_tanh": [nn.GELU("tanh"), lambda x: functional.gelu(x, approximate="tanh")],
}


def images(device):
    return torch.randn(2, 8, 6, 6, device=device).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("formula", "nodes"), FORMULAS.values(), ids=list(FORMULAS))
@torch.no_grad()
def test_results(formula, nodes, device):
    model, x = Block(formula).to(device), images(device)
    fused = hpclab.fuse_for_inference(model)
    assert len(fused.graph.nodes) - 2 == nodes
    assert_close(fused(x.clone()), model.eval()(x.clone()))


def test_a_residual_block_is_one_launch():
    fused = hpclab.fuse_for_inference(Block(FORMULAS["all"][0]).to("meta"))
    with watch() as launches:
        fused(images("meta"))
    assert len(launches) == 1


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_recognised(name):
    for activation in ACTIVATIONS[name]:
        model = Block(lambda m, x: m.activation(m.conv(x)))
        model.activation = activation
        (only,) = hpclab.fuse_for_inference(model).children()
        assert only.activation == name


@torch.no_grad()
def test_one_dimension_with_reflected_padding(device):
    conv = nn.Conv1d(8, 8, 3, padding="same", padding_mode="reflect")
    model, x = nn.Sequential(conv, nn.BatchNorm1d(8), nn.ReLU()).to(device), images(device)[:, :, 0]
    model(x)  # moves the running statistics
    assert_close(hpclab.fuse_for_inference(model)(x), model.eval()(x))


def test_the_model_is_not_touched_even_if_it_is_patched():
    model = Block(FORMULAS["all"][0])
    hpclab.patch(model)
    before = copy.deepcopy(model.state_dict())
    fused = hpclab.fuse_for_inference(model)
    assert [type(each) for each in fused.children()] == [FusedConvolution] and not fused.training
    for parameter in fused.parameters():
        parameter.zero_()
    assert_close(model.state_dict(), before, 0)
    assert model.training and model.conv.weight.requires_grad
    assert type(model.conv) is hpclab.nn.Conv2d


def test_a_layer_with_a_hook_stays():
    model, calls = Block(FORMULAS["all"][0]).to("meta"), []
    model.norm.register_forward_hook(lambda *_: calls.append(1))
    hpclab.fuse_for_inference(model)(images("meta"))
    assert calls == [1]


def test_a_model_that_cannot_be_traced_is_refused():
    with pytest.raises(ValueError, match=r"cannot trace Block: .*control flow"):
        hpclab.fuse_for_inference(Block(lambda m, x: x if x.sum() > 0 else m.conv(x)))


def test_a_pickled_copy_still_writes_in_place(device):
    model, x = Block(view_changes_before_the_sum).to(device), images(device)
    fused = pickle.loads(pickle.dumps(hpclab.fuse_for_inference(model)))
    assert_close(fused(x.clone()), model(x.clone()))


def test_what_a_trace_would_leave_out_is_refused():
    hooked, changed = nn.Sequential(nn.ReLU()), nn.Sequential(nn.ReLU())
    hooked.register_forward_hook(lambda module, args, out: 2 * out)
    changed.forward = torch.neg
    for model in hooked, changed:
        with pytest.raises(ValueError, match="has a hook or a `forward` of its own"):
            hpclab.fuse_for_inference(model)


def test_a_folded_norm_needs_a_batch():
    fused = hpclab.fuse_for_inference(nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)))
    with pytest.raises(ValueError, match="needs a batch dimension"):
        fused(torch.ones(4, 4))
