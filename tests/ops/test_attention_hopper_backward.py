"""Attention's backward pass on Hopper: when it runs, and what the table of cases cannot say."""

import dataclasses

import pytest
import torch

import hpclab
from hpclab.ops.attention import backward, hopper_backward
from hpclab.runtime import target_of, watch
from tests.ops.case import FLOATS, NAN, Make, check, determinism_of, leaves_of
from tests.ops.cases.attention import CAUSAL, FROM_THE_END, GQA, batched, heads
from tests.ops.test_contract import assert_same_bits

F32, F16, BF16 = FLOATS
attend, varlen = hpclab.scaled_dot_product_attention, hpclab.varlen_attention

pytestmark = pytest.mark.usefixtures("on_hopper")


def gradients_of(operator, tensors, to_out, *others, **options):
    leaves = leaves_of(tensors)
    return torch.autograd.grad(operator(*leaves, *others, **options), leaves, to_out)


def main_kernel(size, dtype=BF16, shape=(2, 4, 300), **options):
    x = torch.empty(*shape, size, dtype=dtype, device="meta")
    with watch() as launches:
        gradients_of(attend, [x, x, x], x, **options)
    (found,) = (each.kernel.source.name for each in launches if "by_keys" in each.kernel.name)
    return found


def test_what_takes_hoppers_kernel():
    for found in main_kernel(64), main_kernel(128, F16, **CAUSAL), main_kernel(128, **FROM_THE_END):
        assert found.endswith(hopper_backward.SOURCE)


def test_what_keeps_the_portable_kernel():
    found = [main_kernel(32), main_kernel(64, F32), main_kernel(128, dropout_p=0.1)]
    with hpclab.target("sm_80"):
        found.append(main_kernel(128))
    with determinism_of(batched("", None, deterministic=True)):
        found.append(main_kernel(128))
    assert all(each.endswith(backward.BY_KEYS) for each in found)


def test_very_many_short_sequences_keep_the_kernel_that_pads_less():
    assert main_kernel(64, shape=(10_000, 32, 8)).endswith(backward.BY_KEYS)
    for shape in (10, 32, 8), (10_000, 32, 49):
        assert main_kernel(64, shape=shape).endswith(hopper_backward.SOURCE)


def test_a_row_that_one_huge_score_rules_passes_its_gradient_to_that_value(device):
    """Scores near 2^34 are rounded by hundreds, and that must not reach the exponent."""
    make = Make(BF16, device)
    q, v, to_out = make.randn(3, 1, 1, 40, 64)
    q = q * 2**16
    *_, dv = gradients_of(attend, [q, q.clone(), v], to_out, scale=0.11)
    torch.testing.assert_close(dv, to_out)


def size_for(device):
    """The emulator keeps to one instance."""
    return [64] if device.type == "cpu" else [64, 128]


def test_a_sequences_gradients_do_not_depend_on_the_rows_around_it(device):
    """It ends inside a tile of queries and of keys. Two tiles add to dq, in either order."""
    offsets = torch.tensor([3, 8, 141, 150], dtype=torch.int32, device=device)
    for size in size_for(device):
        *tensors, to_out = Make(BF16, device).randn(4, 160, 1, size)
        clean = gradients_of(varlen, tensors, to_out, offsets, offsets, 133, 133)
        for x in *tensors, to_out:
            x[:8], x[141:] = NAN, NAN
        found = gradients_of(varlen, tensors, to_out, offsets, offsets, 133, 133)
        assert_same_bits([x[8:141] for x in found], [x[8:141] for x in clean])
        assert all(x[3:8].isnan().all() and not x[:3].any() and not x[150:].any() for x in found)


def test_keys_that_no_query_sees_may_hold_anything_and_get_zeros(device):
    for size in size_for(device):
        make = Make(BF16, device)
        (q, k, v), to_out = heads(20, 200, size)(make), make.randn(1, 1, 20, size)
        clean = gradients_of(attend, [q, k, v], to_out, **CAUSAL)
        k[:, :, 20:], v[:, :, 20:] = NAN, NAN
        dq, dk, dv = gradients_of(attend, [q, k, v], to_out, **CAUSAL)
        assert_same_bits([dq, dk, dv], clean)
        assert dq.isfinite().all() and not dk[:, :, 20:].any() and not dv[:, :, 20:].any()


def test_one_gradient_for_every_row(device):
    """The incoming gradient has strides of 0, as after a sum over tokens and heads."""
    inputs, make = heads(70, 30, 64, counts=(2, 1)), Make(BF16, device)
    row = make.randn(64)
    check(batched("", inputs, **GQA), inputs(make), grads=lambda outs: [row.expand_as(outs[0])])


def test_a_block_takes_job_after_job(device, monkeypatch):
    """Two blocks, and two of three heads fit the cache. A head's last job has no step."""
    few = dataclasses.replace(target_of(device), multiprocessors=2)
    monkeypatch.setattr(hopper_backward, "target_of", lambda _: few)
    monkeypatch.setattr(hopper_backward, "heads_together", lambda *_: 2)
    for size in size_for(device):
        inputs = heads(130, 260, size, counts=(3, 3))
        with watch() as launches:
            check(batched("", inputs, **CAUSAL), inputs(Make(BF16, device)))
        (main,) = (each for each in launches if "by_keys" in each.kernel.name)
        assert main.grid[0] == 2 and main.args[-1] == 2
