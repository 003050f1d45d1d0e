"""Quantizing where it is hard: ties, zeros, saturation, NaN, odd views and huge tensors."""

import itertools

import pytest
import torch

import hpclab
from hpclab.runtime import watch
from tests.ops import quantized
from tests.ops.case import FLOATS, INF, NAN, Make, guarded_allocations
from tests.ops.quantized import E4M3, E5M2, FORMATS, LARGEST
from tests.ops.test_contract import VIEWS, expanded, padded_rows

INT8, INT4, F32, F16, BF16 = torch.int8, torch.int4, *FLOATS
SCHEMES = [(dtype, True) for dtype in FORMATS] + [(INT8, False), (INT4, False)]
each_scheme = pytest.mark.parametrize(("dtype", "symmetric"), SCHEMES, ids=str)
each_format = pytest.mark.parametrize("dtype", FORMATS, ids=str)


def assert_same(ours, theirs):
    """To the bit, the sign of zero included. Any NaN is as good as another."""
    for actual, expected in zip(ours, theirs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        actual, expected = (x.float().nan_to_num(1e-42, INF, -INF) for x in (actual, expected))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        assert torch.equal(actual.signbit(), expected.signbit())


def agree(x, dtype, **scheme):
    """Quantize and dequantize as the reference does."""
    by = scheme.get("by", "row")
    with guarded_allocations():
        results = hpclab.quantize(x, dtype, **scheme)
        restored = hpclab.dequantize(*results, by=by)
    assert_same(results, quantized.quantize(x, dtype, **scheme))
    assert_same([restored], [quantized.dequantize(*results, by=by)])
    return *results, restored


def every_code(dtype):
    if dtype.is_floating_point:
        values = torch.arange(256).byte().view(dtype).float()
        return values[values.isfinite()].unique()
    return torch.arange(-LARGEST[dtype], LARGEST[dtype] + 1.0)


def near_ties(dtype, rows):
    """Halfway between each two codes and one float to either side, under many scales."""
    codes = every_code(dtype)
    middles = (codes[1:] + codes[:-1]) / 2
    scales = torch.rand(rows, 1, generator=torch.Generator().manual_seed(0)) + 1
    scales[0] = 1
    scales *= 2.0 ** torch.linspace(-60, 60, rows).round()[:, None]
    ties = middles * scales
    x = torch.cat(
        [codes[[0, -1]] * scales, ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)], 1
    )
    return torch.nn.functional.pad(x, (0, 1024 - x.shape[1]))


def test_a_worked_example(device):
    x = torch.tensor([[0.5, 1.5, 2.5, -0.5, -1.5, 7.0, -7.0, 0.0]], device=device)
    values, scale = hpclab.quantize(x, INT4)
    assert (values.tolist(), scale.tolist()) == ([[0xA8, 0x8A, 0xF6, 0x81]], [[1.0]])
    x = torch.tensor([[-3.0, 12.0, 0.5, 1.5, 0.0, 0.0, 2.5, -2.5]], device=device)
    values, scale, zero_point = hpclab.quantize(x, INT4, symmetric=False)
    assert (values.tolist(), scale.item(), zero_point.item()) == ([[0xF0, 0x53, 0x33, 0x15]], 1, 3)


@each_scheme
def test_ties_go_to_even(dtype, symmetric, device):
    x = near_ties(dtype, 4096 if device.type == "cuda" else 48).to(device)
    _, scale, *_ = agree(x, dtype, symmetric=symmetric)
    if symmetric and not dtype.is_floating_point:  # or these inputs would prove nothing
        assert not torch.equal((x * (1 / scale)).round(), (x / scale).round())


@each_scheme
def test_zeros_tiny_huge_and_not_finite(dtype, symmetric, device):
    x = Make(F32, device).randn(9, 1024)
    x[0], x[1], x[2], x[3] = 0.0, -0.0, x[2] * 1e-40, x[3].sign() * torch.finfo(F32).max
    x[4], x[5] = x[4].abs() + 5, -x[5].abs() - 5
    x[6, 1023], x[7, 0], x[8, 500] = NAN, INF, -INF
    _, scale, *_, restored = agree(x, dtype, symmetric=symmetric)
    assert scale[:6].isfinite().all() and (scale[:6] > 0).all()
    assert not restored[:3].any()
    assert restored[6:].isnan().all()


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
def test_a_nan_anywhere_reaches_the_tensors_scale(target, device):
    x = padded_rows(Make(BF16, device).randn(5, 61))
    x[3, 17] = NAN
    with hpclab.target(target):
        assert agree(x, INT8, by="tensor")[-1].isnan().all()


@each_format
@pytest.mark.parametrize("target", ["sm_80", "sm_89"])
def test_every_bfloat16_under_a_given_scale(dtype, target, device):
    if device.type == "cuda" and torch.cuda.get_device_capability() < (8, int(target[-1])):
        pytest.skip(f"needs {target}")
    if target == "sm_89" and not dtype.is_floating_point:
        target = "sm_75"  # only FP8 has instructions of its own on Ada
    scales = [1.0, 0.3, 2.0**-64, 1e19, 1e-42, 1e30, -2.0, 0.0, INF, NAN]
    x = torch.arange(65536).short().view(BF16).to(device).expand(len(scales), -1)
    with hpclab.target(target):
        restored = agree(x, dtype, scale=torch.tensor(scales, device=device)[:, None])[-1]
    assert (restored[0, x[0] > LARGEST[dtype]] == LARGEST[dtype]).all()


def test_given_zero_points(device):
    make = Make(BF16, device)
    _, scale, zero_point = quantized.quantize(make.randn(7, 80), INT4, by=32, symmetric=False)
    scale, zero_point = (x.T.contiguous().T for x in (scale, zero_point))
    agree(make.randn(7, 80, scale=2), INT4, by=32, scale=scale, zero_point=zero_point)


@pytest.mark.parametrize("stored", [E4M3, E5M2, INT8, torch.uint8], ids=str)
def test_every_byte_is_dequantized(stored, device):
    values = torch.arange(256, device=device).byte().view(stored).repeat(4)[None]
    scale = torch.tensor([[0.37]], device=device)
    assert_same([hpclab.dequantize(values, scale)], [quantized.dequantize(values, scale)])


def test_a_scale_past_float16s_range(device):
    x = Make(BF16, device).randn(7, 80)
    x[0], x[1], x[2] = 0, x[1] * 1e-6, x[2] * 1e9
    _, scale, _, restored = agree(x, INT4, by=32, symmetric=False, scale_dtype=F16)
    assert (scale[0] == 2.0**-24).all() and not restored[0].any() and restored[2].isnan().all()


@pytest.mark.parametrize("view", [*VIEWS, expanded])
def test_int4_of_any_view(view, device):
    agree(view(Make(BF16, device).randn(7, 80)), INT4, by=32, symmetric=False, scale_dtype=F16)


def test_halves_and_padded_rows_are_not_copied(device):
    gate, up = Make(BF16, device).randn(3, 5, 128).chunk(2, -1)
    with watch() as launches:
        hpclab.swiglu_quantize(gate, up)
        hpclab.quantize(up)
        hpclab.rms_norm_quantize(up.contiguous(), up[0, 0], residual=gate.contiguous())
    assert len(launches) == 3


def test_fusions_keep_zeros_and_nan(device):
    x, weight = (Make(BF16, device).randn(*shape) for shape in [(15, 64), (64,)])
    x[0], x[1, 63] = 0, NAN
    assert_same(hpclab.swiglu_quantize(x, x), quantized.quantize(hpclab.swiglu(x, x)))
    y, total = hpclab.add_rms_norm(x, x, [64], weight)
    assert_same(hpclab.rms_norm_quantize(x, weight, residual=x), [*quantized.quantize(y), total])


def test_fusions_of_mixed_dtypes(device):
    x, wide = (Make(dtype, device, 1).randn(15, 64) for dtype in (BF16, F32))
    assert_same(hpclab.swiglu_quantize(x, wide), quantized.quantize(hpclab.swiglu(x, wide)))
    y, total = hpclab.add_rms_norm(x, wide, [64])
    assert_same(hpclab.rms_norm_quantize(x, residual=wide), [*quantized.quantize(y), total])


@pytest.mark.parametrize("dtype", [INT8, E4M3], ids=str)
def test_the_results_feed_a_product(dtype, device):
    x, weight = (Make(BF16, device, rows).randn(rows, 64) for rows in (40, 32))
    (a, scale_a), (b, scale_b) = hpclab.quantize(x, dtype), hpclab.quantize(weight, dtype)
    product = hpclab.scaled_mm if dtype == E4M3 else hpclab.int8_matmul
    y = product(a, b.T, scale_a, scale_b.T, out_dtype=BF16)
    exact = x.double() @ weight.double().T
    assert (y - exact).norm() / exact.norm() < (0.05 if dtype == E4M3 else 0.012)


X, ONES = torch.ones(4, 6), torch.ones(4, 1)
CODES = X.to(INT8)
REFUSED = [
    (lambda: hpclab.quantize(X, torch.uint8), "`dtype` is torch.uint8; supported: int8, int4"),
    (lambda: hpclab.quantize(X[:, :5], INT4), "last size of `input` must be even"),
    (lambda: hpclab.quantize(X[0, 0], INT4), "last size of `input` must be even"),
    (lambda: hpclab.quantize(X, by="column"), "`by` is 'column'"),
    (lambda: hpclab.quantize(X, by=0), "`by` is 0"),
    (lambda: hpclab.quantize(X, by=2.0), "`by` must be an integer"),
    (lambda: hpclab.quantize(X, INT4, by=3), "`by` is 3.*even"),
    (lambda: hpclab.quantize(X, scale_dtype=torch.float64), "`scale_dtype`"),
    (lambda: hpclab.quantize(X, E4M3, symmetric=False), "FP8 is always symmetric"),
    (lambda: hpclab.quantize(X, scale=0.5), "`scale` must be a tensor"),
    (lambda: hpclab.quantize(X, scale=ONES.T), r"`scale` has shape \(1, 4\)"),
    (lambda: hpclab.quantize(X, scale=ONES.to("meta")), "`scale` is on meta"),
    (lambda: hpclab.quantize(X, scale=ONES, symmetric=False), "needs its `zero_point`"),
    (lambda: hpclab.quantize(X, zero_point=ONES.to(INT8)), "without its `scale`"),
    (lambda: hpclab.dequantize(CODES, X[:, :2]), "`by` says what shares a scale"),
    (lambda: hpclab.dequantize(CODES, X[:, :2], by=2), r"groups of 2 have \(4, 3\)"),
    (lambda: hpclab.dequantize(CODES, ONES, ONES.byte()), "`zero_point` is torch.uint8"),
    (lambda: hpclab.dequantize(CODES, ONES, CODES), "`zero_point` has shape"),
    (lambda: hpclab.dequantize(X.to(E4M3), ONES, ONES.to(E4M3)), "FP8 is always symmetric"),
    (lambda: hpclab.dequantize(CODES, ONES, dtype=INT8), "`dtype` is torch.int8"),
    (lambda: hpclab.swiglu_quantize(X, ONES), "`up` has shape"),
    (lambda: hpclab.rms_norm_quantize(X, X[0, :5]), "`weight` has shape"),
    (lambda: hpclab.rms_norm_quantize(X, residual=ONES), "`residual` has shape"),
    (lambda: hpclab.rms_norm_quantize(X, eps=-1), "`eps`"),
    (lambda: hpclab.rms_norm_quantize(X[0, 0]), "`input` has no dimension"),
]


@pytest.mark.parametrize(("call", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_bad_input_is_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_there_is_no_gradient():
    _, scale = hpclab.quantize(Make(BF16, "cpu").randn(15, 64).requires_grad_())
    with pytest.raises(NotImplementedError, match="quantize has no derivative"):
        scale.sum().backward()


@pytest.mark.gpu
@each_scheme
def test_kinds_of_group_and_dtypes(dtype, symmetric):
    shapes = {"tensor": (37, 1000), "row": (37, 3584), 128: (37, 576), 6: (5, 50)}
    dtypes = itertools.islice(itertools.cycle(FLOATS), SCHEMES.index((dtype, symmetric)), None)
    for (by, shape), given, scale_dtype in zip(shapes.items(), dtypes, 2 * FLOATS, strict=False):
        x = Make(given, "cuda").randn(*shape) + 0.5
        agree(x, dtype, by=by, symmetric=symmetric, scale_dtype=scale_dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("view", [torch.clone, *VIEWS])
def test_replays_follow_their_tensors(view):
    for seed in range(4):
        x = view(Make(BF16, "cuda", seed).randn(15, 64))
        for by in "row", "tensor":
            results = hpclab.quantize(x, by=by)
            assert_same(results, quantized.quantize(x, by=by))
            assert_same([hpclab.dequantize(*results)], [quantized.dequantize(*results)])
        assert_same(hpclab.swiglu_quantize(x, x), quantized.quantize(hpclab.swiglu(x, x)))
        assert_same(hpclab.rms_norm_quantize(x), quantized.quantize(hpclab.rms_norm(x, [64])))


@pytest.mark.gpu
@pytest.mark.large
def test_more_than_2_to_the_31_elements():
    x = torch.zeros(2**19 + 3, 4096, dtype=BF16, device="cuda")
    x[-5:] = end = Make(BF16, "cuda").randn(5, 4096)
    calls = [
        lambda x: hpclab.quantize(x),
        lambda x: hpclab.quantize(x, by="tensor"),
        lambda x: [hpclab.dequantize(*hpclab.quantize(x, INT4, by=128), by=128, dtype=BF16)],
        lambda x: hpclab.swiglu_quantize(x, x),
        lambda x: hpclab.rms_norm_quantize(x),
    ]
    for call in calls:
        results = call(x)
        assert_same([y[-5:] if y.dim() else y for y in results], call(end))
        assert not results[0][:5].any()
