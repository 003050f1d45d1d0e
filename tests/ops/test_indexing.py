"""Indices out of range, wrong shapes, the order of sums, and the sort under them."""

import subprocess
import sys

import pytest
import torch

import hpclab
from hpclab.ops.indexing import groups
from tests.ops.case import Make

BF16 = torch.bfloat16
X = torch.ones(5, 8)
INDEX = torch.zeros(5, 8, dtype=torch.int64)


def in_order(function):
    def call(*args):
        torch.use_deterministic_algorithms(True)
        try:
            return function(*args)
        finally:
            torch.use_deterministic_algorithms(False)

    return call


@pytest.mark.parametrize("index", [5, -1, 2**40])
@pytest.mark.parametrize(
    "call",
    [
        lambda index: hpclab.embedding(index, X),
        lambda index: hpclab.gather(X, 0, index),
        lambda index: hpclab.scatter_add(X, 0, index, X),
        lambda index: in_order(hpclab.scatter_add)(X, 0, index, X),
        lambda index: hpclab.moe_permute(X, index, 5),
        lambda index: hpclab.moe_unpermute(X, index[:, -1:]),
    ],
)
def test_an_index_out_of_range_fails_an_assertion(call, index):
    wrong = INDEX.clone()
    wrong[-1, -1] = index
    with pytest.raises(hpclab.KernelError, match="out of range"):
        call(wrong)


@pytest.mark.gpu
def test_an_index_out_of_range_fails_an_assertion_on_a_gpu():
    """In a child process, since the failure ends its CUDA context."""
    code = (
        "import torch, hpclab;"
        "x = torch.zeros(5, 8, device='cuda');"
        "hpclab.embedding(torch.tensor([2**40], device='cuda'), x).cpu()"
    )
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "an index is out of range" in child.stdout + child.stderr
    assert "device-side assert" in child.stderr


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: hpclab.embedding(INDEX, X[0]), "weight"),
        (lambda: hpclab.embedding(INDEX, X[:0]), "weight"),
        (lambda: hpclab.embedding(INDEX, X, 5), "padding_idx"),
        (lambda: hpclab.embedding(INDEX, X, -6), "padding_idx"),
        (lambda: hpclab.gather(X, 2, INDEX), "dim"),
        (lambda: hpclab.gather(X, 0, INDEX[0]), "index"),
        (lambda: hpclab.gather(X[:, :7], 0, INDEX), "index"),
        (lambda: hpclab.gather(X[:0], 0, INDEX), "index"),
        (lambda: hpclab.scatter_add(X, 0, INDEX, X[:4]), "src"),
        (lambda: hpclab.scatter_add(X, 0, INDEX, X.half()), "src"),
        (lambda: hpclab.moe_gate(X, 9), "k"),
        (lambda: hpclab.moe_permute(X, INDEX[:4], 2), "experts"),
        (lambda: hpclab.moe_permute(X, INDEX[:, 0], 2), "experts"),
        (lambda: hpclab.moe_permute(X, INDEX, 0), "num_experts"),
        (lambda: hpclab.moe_unpermute(X, INDEX), "places"),
        (lambda: hpclab.moe_unpermute(X, INDEX[:, :1], X), "weights"),
    ],
)
def test_wrong_arguments_are_named(call, name):
    with pytest.raises((TypeError, ValueError, IndexError), match=f"`{name}`"):
        call()


@pytest.mark.parametrize(("count", "limit"), [(1, 1), (129, 512), (700, 513), (4500, 3)])
def test_the_sort_is_stable(device, count, limit):
    keys = Make(None, device).integers(limit, count)
    expected = *keys.sort(stable=True), keys.bincount(minlength=limit).cumsum(0)
    assert all(map(torch.equal, groups.group(keys, limit), expected))


def test_16_bit_terms_are_summed_in_float32(device):
    """A sum of ones in bfloat16 would stop at 256."""
    index = torch.zeros(1024, dtype=torch.int64, device=device)
    terms = torch.ones(1024, dtype=BF16, device=device)
    table = torch.zeros(1, 1, dtype=BF16, device=device, requires_grad=True)
    for add in hpclab.scatter_add, in_order(hpclab.scatter_add):
        assert add(terms[:1] * 0, 0, index, terms).item() == 1024
    assert torch.autograd.grad(hpclab.embedding(index, table).sum(), table)[0].item() == 1024


@pytest.mark.gpu
def test_sums_in_order_give_the_same_bits():
    make = Make(torch.float32, "cuda")
    index, terms, table = make.integers(7, 200_000), make.randn(200_000), make.randn(7, 1)

    def sums():
        leaf = table.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(hpclab.embedding(index, leaf), leaf, terms[:, None])
        return torch.stack(
            [in_order(hpclab.scatter_add)(table[:, 0], 0, index, terms), gradient[:, 0]]
        )

    assert all(torch.equal(sums(), sums()) for _ in range(3))


@pytest.mark.large
@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    rows, features = 2**19 + 3, 4096
    table = torch.zeros(rows, features, dtype=BF16, device="cuda")
    table[-1, -1] = 3
    every = torch.arange(rows, device="cuda")
    y = hpclab.embedding(every, table.requires_grad_())
    assert y[-1, -1] == 3 and torch.autograd.grad(y, table, y)[0][-1, -1] == 3
    del y

    table, flat = table.detach(), table.detach().view(-1)
    last = torch.full((2,), flat.numel() - 1, device="cuda")
    assert hpclab.gather(flat, 0, last).tolist() == [3, 3]
    assert hpclab.scatter_add(flat, 0, last, flat[-2:])[-1] == 6
    assert hpclab.scatter_add(table, 0, every[:, None].expand(table.shape), table)[-1, -1] == 6
    moved, _, places = hpclab.moe_permute(table, every[:, None] // 1024, 513)
    assert moved[-1, -1] == 3 and hpclab.moe_unpermute(moved, places)[-1, -1] == 3
