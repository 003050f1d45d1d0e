"""What linear_cross_entropy holds, how many products it makes, and how well it sums."""

import pytest
import torch
import torch.nn.functional as F

import hpclab
from hpclab.ops.gemm import chunked_loss
from tests.ops.case import Make

BF16 = torch.bfloat16


def problem(device, rows=7, features=24, classes=40, dtype=BF16):
    make = Make(dtype, device)
    x, w = make.randn(rows, features), make.randn(classes, features, scale=features**-0.5)
    return x.requires_grad_(), w.requires_grad_(), make.integers(classes, rows)


def errors(x, w, target, scale=1.0):
    """Of the two gradients, relative to their norms."""
    wide = [each.detach().double().requires_grad_() for each in (x, w)]
    exact = torch.autograd.grad(F.cross_entropy(F.linear(*wide), target) * scale, wide)
    ours = torch.autograd.grad(hpclab.linear_cross_entropy(x, w, target) * scale, (x, w))
    return [((a - b).norm() / b.norm()).item() for a, b in zip(ours, exact, strict=True)]


@pytest.fixture
def products(monkeypatch):
    """The multiply-adds of each product that is made."""
    made = []

    def counting(multiply):
        def call(out, a, *others, **options):
            made.append(out.numel() * a.shape[1])
            return multiply(out, a, *others, **options)

        return call

    for name in "multiply_into", "accumulate":
        monkeypatch.setattr(chunked_loss, name, counting(getattr(chunked_loss, name)))
    return made


@pytest.mark.parametrize(
    ("reduction", "frozen", "count"),
    [("mean", 0, 3), ("sum", 0, 3), ("mean", 1, 2), ("none", 0, 4)],
)
def test_the_products_of_a_step(products, reduction, frozen, count):
    x, w, target = problem("cpu", 300)
    w.requires_grad_(not frozen)
    hpclab.linear_cross_entropy(x, w, target, reduction=reduction).sum().backward()
    assert sum(products) == count * len(x) * w.numel()


def test_evaluation_makes_one_product(products):
    x, w, target = problem("cpu")
    with torch.no_grad():
        hpclab.linear_cross_entropy(x, w, target)
    assert products == [len(x) * w.numel()]


@pytest.mark.parametrize("rows", [257, 512, 4096, 16_384, 16_385, 10**6])
def test_a_chunk_is_never_all_the_rows(rows):
    assert chunked_loss.chunk_rows(rows, 128_256, 2048) <= min(rows - 1, 4096)


def test_many_chunks_lose_nothing(device, monkeypatch):
    """The same rows 8 times over have the same mean, so its gradient must round the same way."""
    monkeypatch.setattr(chunked_loss, "chunk_rows", lambda *_: 256)
    x, w, target = problem(device, 256)
    once, often = (
        torch.autograd.grad(hpclab.linear_cross_entropy(x.repeat(n, 1), w, target.repeat(n)), w)[0]
        for n in (1, 8)
    )
    assert (once != often).float().mean() < 0.01


def test_the_loss_may_be_scaled_in_place_but_not_differentiated_twice():
    x, w, target = problem("cpu")
    loss = hpclab.linear_cross_entropy(x, w, target)
    (plain,) = torch.autograd.grad(loss, x, retain_graph=True)
    loss /= 4
    (scaled,) = torch.autograd.grad(loss, x, create_graph=True)
    assert torch.equal(4 * scaled, plain)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(scaled.sum(), w)


def test_under_vmap_the_backward_pass_makes_the_sums():
    x, w, target = problem("cpu")
    losses = torch.vmap(lambda x: hpclab.linear_cross_entropy(x, w.detach(), target))(x[None])
    plain = hpclab.linear_cross_entropy(x, w, target)
    assert torch.equal(*(torch.autograd.grad(loss.sum(), x)[0] for loss in (losses, plain)))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("label", [40, -1])
def test_a_label_out_of_range_fails_an_assertion(label, training):
    x, w, target = problem("cpu")
    with torch.set_grad_enabled(training), pytest.raises(hpclab.KernelError, match="out of range"):
        hpclab.linear_cross_entropy(x, w, target.fill_(label))


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("input", torch.ones((), dtype=BF16)),
        ("linear_weight", torch.ones(40, 23, dtype=BF16)),
        ("linear_weight", torch.ones(40, 24)),
        ("linear_bias", torch.ones(1, dtype=BF16)),
        ("target", torch.zeros(8, dtype=torch.int64)),
        ("weight", torch.ones(41)),
        ("reduction", "max"),
        ("label_smoothing", 2),
        ("ignore_index", 0.5),
    ],
)
def test_wrong_arguments_are_named(name, wrong):
    given = dict(zip(("input", "linear_weight", "target"), problem("cpu"), strict=True))
    with pytest.raises((TypeError, ValueError), match=f"linear_cross_entropy: .*`{name}`"):
        hpclab.linear_cross_entropy(**given | {name: wrong})


@pytest.mark.gpu
def test_float16_keeps_the_small_probabilities_of_a_large_vocabulary():
    assert max(errors(*problem("cuda", 600, 64, 128_256, torch.float16), scale=2.0**14)) < 1e-3


@pytest.mark.large
@pytest.mark.gpu
def test_more_than_2_to_the_31_logits_in_little_memory():
    rows, classes = 17_000, 128_256
    x, w, target = problem("cuda", rows, 64, classes)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    to_x, _ = torch.autograd.grad(
        hpclab.linear_cross_entropy(x, w, target, reduction="sum"), (x, w)
    )
    assert torch.cuda.max_memory_allocated() - before < rows * classes * x.itemsize / 16
    last = F.cross_entropy(F.linear(x[-1].double(), w.double()), target[-1])
    torch.testing.assert_close(to_x[-1], torch.autograd.grad(last, x)[0][-1], rtol=0.02, atol=2e-3)
