"""MixtureOfExperts, against a loop over the experts."""

import copy

import pytest
import torch
import torch.nn.functional as F

from hpclab.nn import MixtureOfExperts
from tests.ops.case import Make

IDLE = 3  # an expert that no token chooses


def layer_and_tokens(device, dtype=torch.float32, sizes=(24, 16, 5, 2), tokens=(2, 9), **options):
    torch.manual_seed(0)
    layer, x = (
        MixtureOfExperts(*sizes, **options),
        Make(torch.float32, "cpu").randn(*tokens, sizes[0]),
    )
    with torch.no_grad():
        x[..., 0], layer.gate.weight[IDLE, 0] = 1, -20
    return layer.to(device, dtype), x.to(device, dtype)


def by_a_loop(layer, x, chosen=None):
    tokens = x.flatten(0, -2)
    likelihoods = F.linear(tokens, layer.gate.weight).softmax(-1)
    chosen = likelihoods.topk(layer.k).indices if chosen is None else chosen
    shares = likelihoods * torch.zeros_like(likelihoods).scatter(1, chosen, 1)
    shares = shares / shares.sum(-1, keepdim=True) if layer.normalize else shares
    out = 0
    for index, share in enumerate(shares.T):
        gate, up = F.linear(tokens, layer.experts.gate_up_proj[index]).chunk(2, -1)
        out = out + share[:, None] * F.linear(F.silu(gate) * up, layer.experts.down_proj[index])
    return out.view(x.shape)


def result_and_gradients(function, layer, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], y.detach())


def assert_near(ours, exact, tolerance):
    for mine, right in zip(ours, exact, strict=True):
        assert (mine.double() - right).norm() <= tolerance * right.norm()


@pytest.mark.parametrize("normalize", [True, False])
def test_it_is_a_loop_over_the_experts(device, normalize):
    layer, x = layer_and_tokens(device, normalize=normalize)
    wide = copy.deepcopy(layer).double()
    ours = result_and_gradients(layer, layer, x)
    assert_near(ours, result_and_gradients(lambda x: by_a_loop(wide, x), wide, x.double()), 1e-5)
    for gradient in ours[-2:]:
        assert not gradient[IDLE].any() and gradient.any()


def test_no_tokens(device):
    layer, x = layer_and_tokens(device, tokens=(0,))
    y, *gradients = result_and_gradients(layer, layer, x)
    assert y.shape == x.shape and not any(each.any() for each in gradients)


def test_it_compiles_whole(device):
    layer, x = layer_and_tokens(device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    ours, eager = (result_and_gradients(each, layer, x) for each in (compiled, layer))
    torch.testing.assert_close(ours, eager, rtol=0, atol=0)


def test_it_takes_the_weights_of_a_mixtral_block():
    mixtral = pytest.importorskip("transformers.models.mixtral.modeling_mixtral")
    config = mixtral.MixtralConfig(
        hidden_size=24, intermediate_size=16, num_local_experts=5, experts_implementation="eager"
    )
    layer, x = layer_and_tokens("cpu")
    block = mixtral.MixtralSparseMoeBlock(config)
    block.load_state_dict(layer.state_dict())
    torch.testing.assert_close(layer(x), block(x))


@pytest.mark.parametrize(
    ("sizes", "name"), [((8, 8, 2, 3), "k"), ((8, 8, 2, 0), "k"), ((8, 0, 2, 1), "hidden_features")]
)
def test_wrong_sizes_are_named(sizes, name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        MixtureOfExperts(*sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("autocast", [False, True])
def test_a_graph_replays_it_with_other_routes(autocast):
    """A capture fails if the host waits for the device."""
    dtype = torch.float32 if autocast else torch.bfloat16
    layer, x = layer_and_tokens("cuda", dtype, (256, 192, 16, 4), (1025,))

    def step(tokens):
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            return layer(tokens)

    static, graph, stream = torch.ones_like(x), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        result_and_gradients(step, layer, static)
    with torch.cuda.graph(graph, stream=stream):
        captured = result_and_gradients(step, layer, static)
    static.copy_(x)
    graph.replay()

    logits = copy.deepcopy(layer.gate).bfloat16()(x.bfloat16())  # near ties go as they did there
    chosen = logits.argsort(dim=-1, descending=True, stable=True)[:, : layer.k]
    wide = copy.deepcopy(layer).double()
    exact = result_and_gradients(lambda x: by_a_loop(wide, x, chosen), wide, x.double())
    assert captured[0].dtype == torch.bfloat16
    assert_near(captured, exact, 2e-2)
