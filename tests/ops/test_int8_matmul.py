"""What the table of cases cannot say of `int8_matmul`."""

import random
from functools import partial

import pytest
import torch

import hpclab
from hpclab.course.settings import under
from hpclab.ops.gemm import hopper_scaled
from hpclab.ops.gemm.hopper_tiling import LINE, TILINGS, Tiling
from hpclab.ops.quantization.int8_kernels import HOPPER, PORTABLE
from tests.ops.case import Make
from tests.ops.cases import int8_matmul as rows
from tests.ops.mixed_launches import check_mixed_launches
from tests.ops.products import meta, skip_unless_it_runs


def test_hopper_takes_aligned_operands_that_run_along_k():
    a = meta(512, 512, dtype=torch.int8)
    assert hpclab.kernels_of(hpclab.int8_matmul, a, a.T) == [HOPPER]
    assert hpclab.kernels_of(hpclab.int8_matmul, a, a) == [PORTABLE]
    assert hpclab.kernels_of(hpclab.int8_matmul, a[:, 1:], a[:, 1:].T) == [PORTABLE]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_the_bias_is_optional(target, device):
    skip_unless_it_runs(target, device.type)
    *given, bias = rows.operands(65, 71, 80, "row")(Make(torch.bfloat16, device))
    with under(target):
        without = hpclab.int8_matmul(*given, out_dtype=bias.dtype)
        assert torch.equal(without, rows.operator(*given, 0 * bias))


@pytest.fixture
def check_in_one_cluster(on_hopper, monkeypatch):
    """Every tile goes to the same blocks, so that each leaves a backlog for the next."""
    launch = Tiling.launch
    monkeypatch.setattr(
        Tiling, "launch", lambda self, kernel, _, args: launch(self, kernel, 1, args)
    )

    def check(tiling, sizes, device):
        monkeypatch.setattr(hopper_scaled, "tiling_for", lambda *_: tiling)
        a, b = rows.operands(*sizes)(Make(torch.float32, device))
        assert torch.equal(hpclab.int8_matmul(a, b), rows.reference(a, b))

    return check


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("tiling", "sizes"),
    [
        pytest.param(Tiling(64, 64), (76, 100, LINE), id="some leaves in the loop"),
        pytest.param(Tiling(64, 64), (76, 100, 2 * LINE), id="all leaves in the loop"),
        pytest.param(Tiling(64, 64), (76, 100, 4 * LINE), id="the loop goes on after it"),
        pytest.param(Tiling(64, 64), (76, 101, 4 * LINE), id="rows without packs"),
        pytest.param(Tiling(128, 224, 2), (268, 228, 4 * LINE), id="consumers sit tiles out"),
    ],
)
def test_the_backlog_is_stored(tiling, sizes, check_in_one_cluster, device):
    check_in_one_cluster(tiling, sizes, device)


@pytest.mark.gpu
@pytest.mark.parametrize("tiling", TILINGS, ids=lambda each: each.name)
def test_every_tiling_stores_its_backlog(tiling, check_in_one_cluster):
    for sizes in (1, 4, 16), (300, 516, 1040), (521, 1028, 4112), (300, 515, 400):
        check_in_one_cluster(tiling, sizes, "cuda")


@pytest.mark.gpu
@pytest.mark.usefixtures("on_hopper")
def test_ten_thousand_mixed_launches_are_exact():
    rng, make = random.Random(0), Make(torch.float32, "cuda")
    sizes = [16, 80, 528, 1040, 2064, 4112]
    pairs = [rows.operands(*rng.choices(sizes, k=3))(make) for _ in range(30)]

    def product(a, b):
        return (hpclab.int8_matmul(a, b),)

    check_mixed_launches([(partial(product, a, b), (rows.reference(a, b),)) for a, b in pairs], rng)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("target", [None, "sm_80"])
def test_a_result_of_more_than_2_to_the_31_elements(target):
    a, b = rows.operands(2**16 + 128, 2**15, 16)(Make(torch.float32, "cuda"))
    with under(target):
        sums = hpclab.int8_matmul(a, b)
    assert torch.equal(sums[-300:], rows.reference(a[-300:], b))


A, ONE = torch.ones(4, 8, dtype=torch.int8), torch.ones(())
LONG = A[:1, :1].expand(1, 2**17)
FLOAT = {"out_dtype": torch.float32}


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((A.float(), A.T), {}, "`input`"),
        ((A, A), {}, "`mat2`"),
        ((LONG, LONG.T), {}, "131072 columns"),
        ((A, A.T), FLOAT, "`out_dtype`.*needs `scale_a`"),
        ((A, A.T, None, None, torch.ones(4)), {}, "`bias` needs"),
        ((A, A.T, ONE), FLOAT, "`scale_b`"),
        ((A, A.T, ONE, ONE), {}, "`out_dtype`"),
        ((A, A.T, torch.ones(4, 2), ONE), FLOAT, r"`scale_a` has shape \(4, 2\)"),
        ((A, A.T, ONE, ONE, torch.ones(5)), FLOAT, "`bias` has shape"),
        ((A, A.T, ONE, ONE.to("meta")), FLOAT, "`scale_b`"),
    ],
)
def test_a_wrong_argument_is_named(args, options, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        hpclab.int8_matmul(*args, **options)
