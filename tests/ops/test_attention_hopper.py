"""Attention on Hopper: which calls take its kernels, and what the table of cases cannot say."""

import itertools
import random

import pytest
import torch

import hpclab
from hpclab.ops.attention import hopper_forward
from hpclab.runtime import watch
from tests.ops.case import FLOATS, NAN, Make, check, leaves_of
from tests.ops.cases.attention import FROM_THE_END, GQA, as_a_model_has_them, batched, heads, packed
from tests.ops.test_contract import assert_same_bits

F32, F16, BF16 = FLOATS
attend, varlen = hpclab.scaled_dot_product_attention, hpclab.varlen_attention

pytestmark = pytest.mark.usefixtures("on_hopper")


def meta(size, tokens=300, dtype=BF16):
    return torch.empty(2, 4, tokens, size, dtype=dtype, device="meta")


def takes_hopper(*tensors, **options):
    with watch() as launches:
        attend(*tensors, **options)
    return launches[-1].kernel.source.name.endswith(hopper_forward.SOURCE)


@pytest.mark.parametrize(("size", "dtype"), list(itertools.product((64, 128), (F16, BF16))))
def test_what_takes_hoppers_kernel(size, dtype):
    x = meta(size, dtype=dtype)
    assert takes_hopper(x, x, x) and takes_hopper(x, x, x, is_causal=True, scale=2.0)
    assert takes_hopper(x[:, :, :7], x[:, :2], x[:, :2], **FROM_THE_END, **GQA)
    for target in "sm_80", "sm_100":
        with hpclab.target(target):
            assert not takes_hopper(x, x, x)


def test_what_keeps_the_portable_kernel():
    x = meta(64)
    for other in meta(32), meta(72), meta(256), meta(64, dtype=F32):
        assert not takes_hopper(other, other, other)
    assert not takes_hopper(x, x, meta(128)) and not takes_hopper(x, meta(64, 0), meta(64, 0))
    mask = torch.empty(300, 300, dtype=torch.bool, device="meta")
    for options in {"attn_mask": mask}, {"dropout_p": 0.1}, {"window": (9, 0)}, {"scale": -1.0}:
        assert not takes_hopper(x, x, x, **options)


def test_a_models_strided_heads_are_not_copied():
    q, k, v = as_a_model_has_them(300, 128)(Make(BF16, "meta"))
    with watch() as launches:
        out = attend(q, k, v, **GQA)
    (launch,) = launches
    assert [each.tensor.stride() for each in launch.args[:3]] == [x.stride() for x in (q, k, v)]
    assert out.transpose(1, 2).is_contiguous()


def test_a_sequence_does_not_depend_on_the_rows_around_it(device):
    q, k, v = (x[0].transpose(0, 1) for x in heads(160, 160, 64, boost=2)(Make(BF16, device)))
    offsets = torch.tensor([3, 8, 141, 150], dtype=torch.int32, device=device)
    clean = varlen(q, k, v, offsets, offsets, 133, 133, return_lse=True)
    for x in q, k, v:
        x[:8], x[141:] = NAN, NAN
    out, lse = varlen(q, k, v, offsets, offsets, 133, 133, return_lse=True)
    assert_same_bits([out[8:141], lse[:, 8:141]], [clean[0][8:141], clean[1][:, 8:141]])
    assert out[3:8].isnan().all() and not out[:3].any() and not out[150:].any()


def test_keys_that_no_query_sees_may_hold_anything(device):
    q, k, v = heads(20, 200, 64)(Make(BF16, device))
    clean = attend(q, k, v, is_causal=True)
    k[:, :, 20:], v[:, :, 20:] = NAN, NAN
    assert_same_bits([attend(q, k, v, is_causal=True)], [clean])


@pytest.mark.parametrize(("offsets", "longest"), [((0, 6, 5), 9), ((0, 4, 10), 9), ((0, 4, 9), 4)])
def test_bad_offsets_fail_an_assertion(offsets, longest):
    x = torch.zeros(9, 1, 64, dtype=BF16)
    good, bad = (torch.tensor(each, dtype=torch.int32) for each in ((0, 4, 9), offsets))
    with pytest.raises(hpclab.KernelError, match="a packed sequence"):
        varlen(x, x, x, good, bad, 9, longest)


@pytest.mark.sanitize
def test_three_consumers_on_packed_sequences(device, monkeypatch):
    """Only large problems choose them. The first sequence's first tile is the short one."""
    monkeypatch.setattr(hopper_forward, "choose", lambda _: hopper_forward.Tiling(3, 8))
    case = packed("", [200, 0, 7], [260, 3, 5], size=64, lse=True, **FROM_THE_END, derivatives=0)
    check(case, case.inputs(Make(BF16, device)))


def test_a_third_consumer_is_for_long_sequences_with_heads_of_64():
    def consumers(batch, tokens, size, **options):
        x = torch.empty(batch, 32, tokens, size, dtype=BF16, device="meta")
        with watch() as launches:
            attend(x, x, x, **options)
        return launches[-1].block[0] // 128 - 1

    assert consumers(4, 4096, 64, is_causal=True) == consumers(32, 512, 64) == 3
    assert consumers(4, 4096, 128) == consumers(32, 512, 64, is_causal=True) == 2
    assert consumers(1, 512, 64) == consumers(128, 128, 64) == 2


def test_heads_of_128_in_groups_of_unlike_size(device, monkeypatch):
    """Two of five heads fit the cache, and each block takes several jobs."""
    monkeypatch.setattr(hopper_forward, "_CACHED_BYTES", 2 * (2 * 130 * 256))
    inputs = heads(130, 130, 128, counts=(5, 5) if device.type == "cpu" else (135, 135))
    check(batched("", inputs, lse=True, is_causal=True, derivatives=0), inputs(Make(BF16, device)))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
def test_a_graph_replays_the_same_bits_from_new_inputs(size):
    inputs = heads(1500, 1500, size, batch=3, counts=(8, 2))
    tensors = inputs(Make(BF16, "cuda"))
    options = {"is_causal": True, "return_lse": True, **GQA}
    attend(*tensors, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = attend(*tensors, **options)
    for seed in range(3):
        for tensor, values in zip(tensors, inputs(Make(BF16, "cuda", seed)), strict=True):
            tensor.copy_(values)
        graph.replay()
        assert_same_bits(results, attend(*tensors, **options))


@pytest.mark.large
@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    """The last batch starts past them. Its rows leave by TMA, and the last few without it."""
    x = torch.zeros(2**31 // (4 * 70 * 128) + 2, 4, 70, 128, dtype=BF16, device="cuda")
    x[-1] = Make(BF16, "cuda").randn(4, 70, 128)
    last = x[-1:].clone()
    whole, alone = (attend(each, each, each, is_causal=True, return_lse=True) for each in (x, last))
    assert_same_bits([each[-1:] for each in whole], alone)


def random_problem(draw):
    """A call on leaves of its own, which may be packed."""
    size, key_heads, group = draw.choice((64, 128)), draw.randint(1, 6), draw.choice((1, 2, 4))
    options = draw.choice(({}, {"is_causal": True}, FROM_THE_END))

    def lengths(count):
        return [draw.choice((1, 128, draw.randint(2, 200), draw.randint(2, 1400))) for _ in count]

    def leaves(queries, keys, *batch):
        shapes = (queries, group * key_heads), (keys, key_heads), (keys, key_heads)
        return leaves_of([torch.randn(*batch, *x, size, dtype=BF16, device="cuda") for x in shapes])

    if draw.random() < 0.7:
        tensors = leaves(*lengths(range(2)), draw.randint(1, 5))
        return tensors, lambda: attend(*(x.transpose(1, 2) for x in tensors), **options, **GQA)
    both = [[*lengths(range(3)), 0] for _ in range(2)]
    draw.shuffle(both[1])
    offsets = [torch.tensor([0, *itertools.accumulate(x)]).int().cuda() for x in both]
    tensors = leaves(*map(sum, both))
    return tensors, lambda: varlen(*tensors, *offsets, *map(max, both), **options)


@pytest.mark.gpu
def test_ten_thousand_launches_of_mixed_shapes_end_and_agree():
    """Each pass, forward or backward, is one launch or more."""
    draw = random.Random(0)
    problems = [random_problem(draw) for _ in range(50)]

    def passes(index):
        tensors, call = problems[index]
        out = call()
        return out.detach(), *torch.autograd.grad(out, tensors, out.detach())

    first = [passes(index) for index in range(len(problems))]
    order = draw.choices(range(len(problems)), k=250)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [passes(index) for index in order]
    for _ in range(20):
        graph.replay()
    for index, (out, *gradients) in zip(order, results, strict=True):
        assert torch.equal(out, first[index][0])
        torch.testing.assert_close(gradients, list(first[index][1:]), rtol=0.02, atol=0.02)
