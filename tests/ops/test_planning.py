"""`kernels_of` tells what a call would launch."""

import pytest
import torch

import hpclab
from hpclab.course.settings import under
from hpclab.runtime import watch
from tests.ops.case import Make
from tests.ops.products import meta
from tests.ops.table import TYPICAL

HOPPER, PORTABLE = "07_cuda13/kernels/gemm/final.cu", "03_gemm/kernels/tensor/final.cu"


def test_the_answer_follows_the_target_and_the_alignment():
    a = meta(4096, 4104)
    assert hpclab.kernels_of(hpclab.matmul, a, a.T) == [HOPPER]
    assert hpclab.kernels_of(hpclab.linear, a[:, 1:], weight=a[:, 1:]) == [PORTABLE]
    with hpclab.target("sm_86"):
        assert hpclab.kernels_of(hpclab.matmul, a, a.T) == [PORTABLE]


def test_nothing_is_run():
    x = torch.full((8,), -1.0)
    assert len(hpclab.kernels_of(hpclab.relu, x, out=x)) == 1
    assert (x == -1).all()
    assert len(hpclab.kernels_of(hpclab.relu, x.requires_grad_())) == 1


@pytest.mark.parametrize("case", TYPICAL, ids=lambda case: case.name)
def test_the_call_then_launches_those_kernels(case, device):
    inputs = case.inputs(Make(case.dtypes[0], device))
    with under(case.target if device.type == "cpu" else None):
        foretold = hpclab.kernels_of(case.operator, *inputs)
        with watch() as launches:
            case.operator(*inputs)
    assert foretold
    assert foretold == [each.kernel.source.name.rpartition("lessons/")[2] for each in launches]


@pytest.mark.parametrize("args", [(), (torch.ones(1), torch.ones(1, device="meta"))])
def test_the_tensors_must_name_one_device(args):
    with pytest.raises(ValueError, match="tensors on one device"):
        hpclab.kernels_of(hpclab.add, *args)
