"""Every case of the table, in every dtype, on both back ends."""

import pytest
import torch

import hpclab
from hpclab.course.accuracy import as_tuple, in_float64
from tests.ops.case import (
    Make,
    check,
    differentiate,
    incoming_gradients,
    leaves_of,
    parameters,
)
from tests.ops.table import CASES, TYPICAL


@pytest.mark.parametrize(("case", "dtype", "device"), list(parameters(CASES)))
def test_results_and_gradients(case, dtype, device):
    check(case, case.inputs(Make(dtype, device)))


@pytest.mark.parametrize(
    ("case", "dtype", "device"),
    list(parameters([case for case in CASES if case.derivatives == 2], [torch.float32])),
)
def test_second_derivatives(case, dtype, device):
    def second(function, inputs):
        leaves = leaves_of(inputs)
        results = as_tuple(function(*leaves))
        grads = leaves_of(incoming_gradients(results))
        first = differentiate(results, leaves, grads, create_graph=True)
        return in_float64(differentiate(first, leaves + grads, incoming_gradients(first)))

    inputs = case.inputs(Make(dtype, device))
    ours, exact = second(case.operator, inputs), second(case.reference, in_float64(inputs))
    torch.testing.assert_close(ours, exact, rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.sanitize
@pytest.mark.parametrize(
    "case", [case for case in CASES if case.typical or case.sanitize], ids=lambda case: case.name
)
def test_under_the_sanitizer(case):
    check(case, case.inputs(Make(case.dtypes[-1], "cuda")))


def test_every_public_operator_has_a_typical_case():
    operators = {name for name in hpclab.__all__ if hasattr(getattr(hpclab, name), "__code__")}
    others = {"target", "kernels_of", "patch", "unpatch", "fuse_for_inference", "quantize_model"}
    assert operators - others == {case.name.partition("-")[0] for case in TYPICAL}


def test_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)
