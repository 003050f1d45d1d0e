"""What the table of cases cannot say of `rope`, `rope_and_cache` and `rms_norm_linear`."""

import pytest
import torch

import hpclab
from hpclab.runtime import watch
from tests.ops.case import NAN, Make
from tests.ops.cases.rope import rotated

BF16 = torch.bfloat16


def test_rope_is_transformers():
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    make = Make(torch.float32, "cpu")
    q, cos, sin = make.randn(2, 4, 5, 16), make.randn(1, 5, 16), make.randn(1, 5, 16)
    torch.testing.assert_close(
        hpclab.rope(q, cos, sin), llama.apply_rotary_pos_emb(q, q, cos, sin)[0]
    )


def test_rope_keeps_a_projections_order():
    """Even of a slice of one, so that attention's result needs no copy to join its heads."""
    fused, table = torch.empty(2, 9, 12, 64, device="meta"), torch.empty(9, 64, device="meta")
    assert (
        hpclab.rope(fused[:, :, :8].transpose(1, 2), table, table).transpose(1, 2).is_contiguous()
    )


@pytest.mark.gpu
@pytest.mark.large
def test_rope_of_more_than_2_to_the_31_elements():
    make = Make(BF16, "cuda")
    one, cos, sin = make.randn(1, 4, 64, 64), make.randn(64, 64), make.randn(64, 64)
    x = one.new_zeros(2**17 + 1, 4, 64, 64)
    x[-1] = one[0]
    out = hpclab.rope(x, cos, sin)
    torch.testing.assert_close(out[-1:], rotated(one, cos, sin))
    assert not out[-2].any()


def step(**changes):
    """The arguments of `rope_and_cache` for one new token."""
    heads = {"query": torch.ones(1, 2, 1, 8), "key": torch.ones(1, 1, 1, 8)}
    tables = {"cos": torch.ones(6, 8), "sin": torch.zeros(6, 8)}
    caches = {name: torch.zeros(1, 1, 4, 8) for name in ("key_cache", "value_cache")}
    return heads | {"value": heads["key"], "lengths": torch.tensor([1])} | tables | caches | changes


@pytest.mark.parametrize("paged", [False, True])
def test_a_cache_that_was_filled_in_steps_serves_decode_attention(device, paged):
    make = Make(torch.float32, device)
    q, k, v = make.randn(2, 4, 7, 16), make.randn(2, 2, 7, 16), make.randn(2, 2, 7, 16)
    tables = make.randn(7, 16), make.randn(7, 16)
    caches = q.new_full((2, 6, 2, 3, 16) if paged else (2, 2, 2, 9, 16), NAN).unbind()
    table = make.values([[4, 0, 2], [1, 5, 3]], torch.int32) if paged else None
    results = []
    for start, end in (0, 5), (5, 6), (6, 7):
        lengths, new = make.values([end, end], torch.int32), (x[:, :, start:end] for x in (q, k, v))
        turned = hpclab.rope_and_cache(*new, *tables, *caches, lengths, page_table=table)
        results.append(hpclab.decode_attention(turned, *caches, lengths, page_table=table))
    expected = torch.nn.functional.scaled_dot_product_attention(
        rotated(q, *tables), rotated(k, *tables), v, is_causal=True, enable_gqa=True
    )
    torch.testing.assert_close(torch.cat(results, 2), expected)


@pytest.mark.parametrize(
    ("name", "length", "pages"),
    [
        ("lengths", -1, None),
        ("lengths", 5, None),
        ("lengths", 2**32 + 1, None),
        ("lengths", 7, [0, 0]),  # within the cache, but past the tables
        ("page_table", 5, [0, 1]),
        ("page_table", 5, [0, -1]),
    ],
)
def test_a_bad_length_or_page_fails_an_assertion(name, length, pages):
    given = step(lengths=torch.tensor([length]), page_table=pages and torch.tensor([pages]))
    with pytest.raises(hpclab.KernelError, match=f"rope_and_cache: `{name}` is out of range"):
        hpclab.rope_and_cache(**given)


def test_autograd_sees_the_write_to_the_cache():
    given = step()
    loss = (torch.ones(8, requires_grad=True) * given["key_cache"]).sum()
    hpclab.rope_and_cache(**given)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(NotImplementedError, match="no derivative"):
        hpclab.rope_and_cache(**step(key=torch.ones(1, 1, 1, 8, requires_grad=True)))


def test_a_compiled_step_writes_the_callers_cache():
    given = step()
    torch.compile(hpclab.rope_and_cache, fullgraph=True, backend="aot_eager")(**given)
    assert given["key_cache"][0, 0, :, 0].tolist() == [1, 0, 0, 0]


ROPE = {"input": torch.ones(2, 1, 3, 8), "cos": torch.ones(3, 8), "sin": torch.ones(3, 8)}
LINEAR = {"input": torch.ones(8), "norm_weight": torch.ones(8), "weight": torch.ones(3, 8)}
SHARED = torch.zeros(1, 1, 4, 8)


def tables(*shape):
    return {"cos": torch.ones(shape), "sin": torch.ones(shape)}


@pytest.mark.parametrize(
    ("operator", "given", "name"),
    [
        (hpclab.rope, ROPE | {"input": torch.ones(3, 8)}, "input"),
        (hpclab.rope, ROPE | {"input": torch.ones(2, 1, 3, 9)}, "input"),
        (hpclab.rope, ROPE | {"sin": torch.ones(3, 4)}, "sin"),
        (hpclab.rope, ROPE | {"interleaved": 1}, "interleaved"),
        *[
            (hpclab.rope, ROPE | tables(*s), "cos")
            for s in [(), (8,), (4, 8), (3, 3, 8), (3, 7), (3, 10)]
        ],
        (hpclab.rope_and_cache, step(**tables(1, 6, 8)), "cos"),
        (hpclab.rope_and_cache, step(value=torch.ones(1, 2, 1, 8)), "value"),
        (hpclab.rope_and_cache, step(query=torch.ones(1, 2, 2, 8)), "query"),
        (hpclab.rope_and_cache, step(query=torch.ones(1, 2, 1, 8, dtype=BF16)), "query"),
        (hpclab.rope_and_cache, step(key_norm=torch.ones(4)), "key_norm"),
        (hpclab.rope_and_cache, step(lengths=torch.tensor([1, 1])), "lengths"),
        (hpclab.rope_and_cache, step(page_table=torch.tensor([0])), "page_table"),
        (hpclab.rope_and_cache, step(value_cache=torch.zeros(1, 1, 5, 8)), "value_cache"),
        (hpclab.rope_and_cache, step(key_cache=torch.zeros(8).expand(1, 1, 4, 8)), "key_cache"),
        (hpclab.rope_and_cache, step(key_cache=SHARED, value_cache=SHARED), "value_cache"),
        (hpclab.rms_norm_linear, LINEAR | {"norm_weight": torch.ones(4)}, "norm_weight"),
        (hpclab.rms_norm_linear, LINEAR | {"weight": torch.ones(3, 4)}, "weight"),
        (hpclab.rms_norm_linear, LINEAR | {"bias": torch.ones(1)}, "bias"),
        (hpclab.rms_norm_linear, LINEAR | {"eps": -1}, "eps"),
        (hpclab.rms_norm_linear, LINEAR | {"gated": True}, "gated"),
    ],
)
def test_a_wrong_argument_is_named(operator, given, name):
    with pytest.raises((TypeError, ValueError), match=f"{operator.__name__}: .*`{name}`"):
        operator(**given)


def test_one_token_takes_one_launch():
    x, weight = (torch.empty(n, 2048, dtype=BF16, device="meta") for n in (1, 16384))
    with watch() as launches:
        assert hpclab.rms_norm_linear(x, x[0], weight, gated=True).shape == (1, 8192)
    assert len(launches) == 1
