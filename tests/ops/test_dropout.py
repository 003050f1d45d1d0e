"""What dropout draws, and that every way to run it again draws what it should."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import hpclab
from hpclab.ops.elementwise.dropout import DROPOUT
from hpclab.ops.seeds import draw_seed
from tests.ops.cases.dropout import SEED, kept


def ones(device, *shape):
    return torch.ones(shape or (4096,), device=device, requires_grad=True)


def dropped_and_gradient(function, x):
    y = function(x)
    return y.detach(), torch.autograd.grad(y.sum(), x)[0]


@pytest.mark.parametrize("p", [0.01, 0.5, 0.9])
def test_elements_are_dropped_independently_and_at_the_rate(device, p):
    torch.manual_seed(0)
    count = 1 << 16
    first, second = (hpclab.dropout(ones(device, count), p).detach().cpu() for _ in range(2))
    torch.testing.assert_close(first.unique(), torch.tensor([0, 1 / (1 - p)]))
    noise, other = (((y == 0).double() - p) / (p * (1 - p)) ** 0.5 for y in (first, second))
    products = [noise * noise.roll(gap) for gap in (1, 2, 4, 8, 1024)]
    for sample in noise, noise * other, *products:
        assert sample.mean().abs() < 4.5 / count**0.5


def test_the_seed_comes_from_torchs_generator(device):
    x = ones(device)
    torch.manual_seed(7)
    seed = draw_seed(x).item()
    torch.manual_seed(7)
    y, gradient = dropped_and_gradient(lambda x: hpclab.dropout(x, 0.25), x)
    assert torch.equal(y.cpu() != 0, kept(seed, len(x), 0.25))
    assert torch.equal(gradient, y)


def test_nothing_is_drawn_when_nothing_is_dropped():
    x, state = ones("cpu"), torch.get_rng_state()
    assert hpclab.dropout(x, 0.0) is x and hpclab.dropout(x, 0.5, training=False) is x
    assert torch.equal(torch.get_rng_state(), state)


def test_it_keeps_the_layout_and_only_a_seed(device):
    x, saved = ones(device, 2, 5, 6, 7).to(memory_format=torch.channels_last), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y, gradient = dropped_and_gradient(hpclab.dropout, x)
    assert y.stride() == x.stride() and torch.equal(gradient, y)
    assert [each.nbytes for each in saved] == [8]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_again(device, reentrant):
    x = ones(device)
    y = checkpoint(lambda x: hpclab.dropout(x) * x, x, use_reentrant=reentrant)
    hpclab.dropout(x)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y) and 0 < y.count_nonzero() < len(y)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_compiled_calls_differ_and_match_their_gradients(device, checkpointed):
    def twice(x):
        return hpclab.dropout(x) * x + 2 * hpclab.dropout(x.mT).mT * x

    def function(x):
        return checkpoint(twice, x, use_reentrant=False) if checkpointed else twice(x)

    torch.compiler.reset()
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    (y, gradient), (later, _) = (dropped_and_gradient(compiled, ones(device, 64, 64)) for _ in "12")
    assert y.unique().tolist() == [0, 2, 4, 6] and not torch.equal(y, later)
    assert torch.equal(gradient, 2 * y)


@pytest.mark.gpu
def test_each_replay_of_a_graph_draws_anew():
    x, graph, stream = ones("cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        dropped_and_gradient(hpclab.dropout, x)
    with torch.cuda.graph(graph, stream=stream):
        y, gradient = dropped_and_gradient(hpclab.dropout, x)
    seen = []
    for seed in 1, None, 1:
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        assert torch.equal(gradient, y)
        seen.append(y.clone())
    assert torch.equal(seen[0], seen[2]) and not torch.equal(seen[0], seen[1])


@pytest.mark.parametrize("p", [-0.1, 1.1, float("nan"), "half"])
def test_a_wrong_probability_is_named(p):
    with pytest.raises(ValueError, match="`p`"):
        hpclab.dropout(ones("cpu"), p)


@pytest.mark.large
@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    x = torch.ones(2**31 + 99, dtype=torch.bfloat16, device="cuda")
    y = DROPOUT(x, torch.full((1,), SEED, device="cuda"), 0.5)
    assert torch.equal(y[2**31 :].cpu(), 2 * kept(SEED, 99, 0.5, 2**31).bfloat16())
