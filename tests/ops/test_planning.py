"""`kernels_of` tells what a call would launch."""

import pytest
import torch

import hpclab
from hpclab.course.settings import under
from hpclab.runtime import Target, targets, watch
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


def test_the_answer_follows_the_number_of_multiprocessors():
    a, split = torch.empty(256, 1024, dtype=torch.float16), "03_gemm/kernels/split_k.cu"
    with hpclab.target("sm_80"):
        assert hpclab.kernels_of(hpclab.matmul, a, a.T) == [PORTABLE]
        assert hpclab.kernels_of(hpclab.matmul, a.to("meta"), a.to("meta").T) == [PORTABLE, split]


def test_a_gpu_need_not_be_one_of_the_named_targets(monkeypatch):
    monkeypatch.setattr(targets, "_target", lambda *_: Target("sm_121", 99 * 1024, 48))
    a = torch.empty(4096, 4096, dtype=torch.float16)
    assert hpclab.kernels_of(hpclab.matmul, a, a) == [PORTABLE]


def test_a_sparse_tensor_is_refused():
    with pytest.raises(TypeError, match="must be a dense tensor"):
        hpclab.kernels_of(hpclab.relu, torch.eye(2).to_sparse())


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
