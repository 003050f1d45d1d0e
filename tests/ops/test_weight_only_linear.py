"""What the table of cases leaves out: every code, every tiling, and the choice between them."""

import itertools

import pytest
import torch

import hpclab
from hpclab.ops.quantization import w4a16
from hpclab.runtime.targets import SHARED_MEMORY, Target
from tests.ops.case import Make, check
from tests.ops.cases.weight_only_linear import layer, operands, weights


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("bits", [4, 8])
def test_every_code_less_every_zero_point_is_exact(bits, dtype, device):
    """Rows of the identity pick single weights, from each place in a word."""
    stored, count = torch.uint8 if bits == 4 else torch.int8, 2**bits
    if bits == 8 and device.type == "cpu":
        zero_points = torch.tensor([0, 1, 127, 128, 255])
    else:
        zero_points = torch.arange(count)
    codes, zero_point = torch.cartesian_prod(torch.arange(0, 256, 4), zero_points).T
    weight = ((codes[:, None] + torch.arange(32)) % 256).to(device, torch.uint8).view(stored)
    zero_point = zero_point[:, None].to(device, torch.uint8).view(stored)
    scale = torch.ones(len(weight), 1, device=device)
    x = torch.eye(8, 32 * 8 // bits, dtype=dtype, device=device)
    y = hpclab.weight_only_linear(x, weight, scale, zero_point)
    assert torch.equal(y.float(), weights(weight, scale, zero_point, "row")[:, :8].T)


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 13, 30, 150])
@pytest.mark.parametrize(("n", "k"), [(1000, 4128), (8000, 1568), (14330, 2080), (40001, 544)])
def test_the_tilings_of_a_large_gpu(m, n, k):
    case = layer("", m, n, k)
    inputs = case.inputs(Make(torch.bfloat16, "cuda"))
    check(case, inputs)
    assert torch.equal(case.operator(*inputs), case.operator(*inputs))


@pytest.mark.gpu
@pytest.mark.large
def test_weights_past_two_billion_bytes():
    case = layer("", 1, 64, 8192)
    x, *few = case.inputs(Make(torch.bfloat16, "cuda"))
    many = [each.repeat(8200, *[1] * (each.dim() - 1)) for each in few]
    y = case.operator(x, *many).view(8200, 64)
    assert many[0].nbytes > 2**31 and y.any() and (y == y[0]).all()


@pytest.mark.gpu
def test_it_waits_for_the_kernel_before_it():
    """It starts early, and here its input is the last call's result."""
    x, weight, scale, _ = operands(1, 2048, 2048)(Make(torch.bfloat16, "cuda"))
    scale /= 32

    def chain(pause):
        y = x
        for _ in range(20):
            y = hpclab.weight_only_linear(y, weight, scale, by=128)
            pause()
        return y

    expected, graph = chain(torch.cuda.synchronize), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = chain(lambda: None)
    graph.replay()
    assert expected.isfinite().all() and expected.any() and torch.equal(y, expected)


@pytest.mark.parametrize(("name", "room"), SHARED_MEMORY.items())
def test_every_choice_fits_its_target(name, room):
    formats = itertools.product([4, 8], [torch.float32], [32, 64, 128], [False, True])
    sizes = itertools.product([1, 2, 8, 16, 17, 64, 192], [1, 2048, 8192, 14336, 10**6], [32, 8192])
    for fields, (m, n, k) in itertools.product(formats, sizes):
        format = w4a16.Format(*fields)
        tiling = w4a16.choose(m, n, k, format, Target(name, room, 108))
        assert tiling.warps_k > 0 and tiling.shared_bytes(m, format) <= room


def test_few_rows_never_see_dequantized_weights():
    def fused(m, dtype=torch.bfloat16):
        case = layer("", m, 576, 1536)
        with hpclab.runtime.watch() as launches:
            case.operator(*case.inputs(Make(dtype, "meta")))
        return [each.kernel.name.partition("<")[0] for each in launches] == ["w4a16::multiply"]

    assert fused(1) and fused(16, torch.float16) and fused(128)
    assert not fused(1024) and not fused(1, torch.float32)


def test_what_does_not_fit_together_is_named():
    x, weight, scale, bias, zero_point = operands(3, 8, 256, zero_points=True)(
        Make(torch.float32, "meta")
    )
    for name, arguments, by in [
        ("input", (x[:, :128], weight, scale), 128),
        ("input", (x[0, 0], weight, scale), 128),
        ("weight", (x, weight[0], scale), 128),
        ("scale", (x, weight, scale), None),
        ("scale", (x, weight, scale), 64),
        ("by", (x, weight, scale), 127),
        ("zero_point", (x, weight, scale, zero_point[:, :1]), 128),
        ("zero_point", (x, weight, scale, zero_point.view(torch.int8)), 128),
        ("bias", (x, weight, scale, None, bias[1:]), 128),
        ("bias", (x, weight, scale, None, bias.half()), 128),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"weight_only_linear: `{name}`"):
            hpclab.weight_only_linear(*arguments, by=by)
    with pytest.raises(NotImplementedError, match="`scale`"):
        hpclab.weight_only_linear(x, weight, scale.requires_grad_(), by=128).sum().backward()
