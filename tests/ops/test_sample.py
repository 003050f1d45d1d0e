"""`sample` draws the tokens that it should, as often as it should."""

import math

import pytest
import torch

import hpclab
from tests.ops.case import INF, NAN


def probabilities(logits, temperature=1.0, top_k=None, top_p=1.0):
    """By sorting, in float64."""
    values, order = logits.double().sort(descending=True, stable=True)
    weights = (values[:top_k] / temperature).softmax(0)
    weights[weights.cumsum(0) - weights >= top_p] = 0
    return torch.zeros_like(values).scatter(0, order[:top_k], weights / weights.sum())


def assert_distributed(drawn, expected):
    """Pearson's statistic is within five of its standard deviations, and no token is an outcast."""
    counts, expected = drawn.cpu().bincount(minlength=len(expected)), expected * len(drawn)
    assert not counts[expected == 0].any()
    assert counts[expected > 12].all()
    common = expected > 5
    freedom = int(common.sum())
    assert freedom > 1
    statistic = ((counts - expected) ** 2 / expected)[common].sum()
    assert statistic < freedom + 5 * math.sqrt(2 * freedom)


def logits_of(width, scale=1.0):
    return scale * torch.randn(width, generator=torch.Generator().manual_seed(0))


SETTINGS = [
    {},
    {"temperature": 0.6, "top_p": 0.7},
    {"temperature": 2, "top_k": 12, "top_p": 0.8},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_distribution(device, settings):
    logits, draws = logits_of(70), 3000 if device.type == "cpu" else 1_000_000
    logits[5] = -INF
    torch.manual_seed(0)
    drawn = hpclab.sample(logits.to(device).expand(draws, -1), **settings)
    assert_distributed(drawn, probabilities(logits, **settings))


@pytest.mark.gpu
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_distribution_over_a_vocabulary(settings):
    """In bfloat16, many logits are equal."""
    logits = logits_of(128_256, 2).bfloat16()
    torch.manual_seed(0)
    drawn = hpclab.sample(logits.cuda().expand(10_000, -1), **settings)
    assert_distributed(drawn, probabilities(logits, **settings))


def test_a_cut_among_equal_logits_keeps_the_first(device):
    logits = torch.tensor([0.0, 0.0, 0.0, math.log(3), 0.0, 0.0], device=device).expand(300, -1)
    torch.manual_seed(0)
    assert hpclab.sample(logits, top_p=0.6).unique().tolist() == [0, 1, 3]
    assert hpclab.sample(logits, top_k=4).unique().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_reference_keeps_what_transformers_keeps(settings):
    transformers = pytest.importorskip("transformers")
    scores = logits_of(70).double()[None] / settings.get("temperature", 1)
    scores = transformers.TopKLogitsWarper(settings.get("top_k", 70))(None, scores)
    scores = transformers.TopPLogitsWarper(settings.get("top_p", 1.0))(None, scores)
    torch.testing.assert_close(probabilities(logits_of(70), **settings), scores[0].softmax(0))


def test_it_follows_torchs_generator(device):
    logits = torch.zeros(20, 50, device=device)
    torch.manual_seed(1)
    first, second = hpclab.sample(logits), hpclab.sample(logits)
    torch.manual_seed(1)
    assert torch.equal(hpclab.sample(logits), first) and not torch.equal(first, second)


@pytest.mark.gpu
def test_replays_draw_what_calls_would():
    logits, graph = torch.zeros(20, 50, device="cuda"), torch.cuda.CUDAGraph()
    torch.manual_seed(1)
    expected = [hpclab.sample(logits, top_p=0.9) for _ in range(3)]
    with torch.cuda.graph(graph):
        drawn = hpclab.sample(logits, top_p=0.9)
    torch.manual_seed(1)
    for each in expected:
        graph.replay()
        assert torch.equal(drawn, each)


@pytest.mark.parametrize("row", [[0, NAN, 1], [0, INF, 1], [-INF] * 3, [NAN] * 3], ids=str)
@pytest.mark.parametrize("top_k", [None, 2])
def test_a_row_without_a_distribution_fails_an_assertion(row, top_k):
    with pytest.raises(hpclab.KernelError, match="a row of `logits`"):
        hpclab.sample(torch.tensor(row), top_k=top_k, top_p=0.5)


@pytest.mark.parametrize(
    ("name", "wrongs"),
    [
        ("logits", [torch.zeros(()), torch.zeros(3, 0)]),
        ("temperature", [-1, NAN, None, "1"]),
        ("top_k", [0, -1, 2.0, True]),
        ("top_p", [0, 1.5, NAN, None]),
    ],
)
def test_a_wrong_argument_is_named(name, wrongs):
    for wrong in wrongs:
        with pytest.raises((TypeError, ValueError), match=f"sample: `{name}`"):
            hpclab.sample(**{"logits": torch.zeros(4), name: wrong})
