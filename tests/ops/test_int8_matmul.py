"""What the table of cases cannot say of `int8_matmul`."""

import pytest
import torch

import hpclab
from hpclab.course.settings import under
from hpclab.ops.quantization.int8_kernels import HOPPER, PORTABLE
from tests.ops.case import Make
from tests.ops.cases import int8_matmul as rows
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
