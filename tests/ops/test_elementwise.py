"""What the table of cases cannot say about lesson 01's operators."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad

import hpclab
from hpclab.course.accuracy import first_error
from hpclab.runtime import watch

SOFTSIGN = """
__device__ float softsign(float x) { return x / (1.0f + fabsf(x)); }
__device__ float softsign_gradient(float grad, float x) {
  return grad / ((1.0f + fabsf(x)) * (1.0f + fabsf(x)));
}
"""


@st.composite
def views(draw, shape):
    """A tensor of `shape` with its dimensions in any order, any steps and any offset."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2])) for _ in shape]
    whole = [shape[dim] * steps[dim] for dim in order]
    offset = draw(st.sampled_from([0, 0, 1, 2, 4]))
    base = torch.arange(offset + math.prod(whole), dtype=torch.float32)[offset:].view(whole)
    base = base.permute([order.index(dim) for dim in range(len(shape))])
    return base[tuple(slice(None, None, step) for step in steps)]


SHAPES = st.lists(st.sampled_from([1, 2, 3, 8, 12]), max_size=4)


@settings(max_examples=60)
@given(st.data(), SHAPES)
def test_any_views_broadcast(data, shape):
    other = [data.draw(st.sampled_from([1, size])) for size in shape][
        data.draw(st.integers(0, 2)) :
    ]
    a, b, out = data.draw(views(shape)), data.draw(views(other)), data.draw(views(shape))
    assert torch.equal(hpclab.sub(a, b), a - b)
    assert torch.equal(hpclab.sub(b, a, out=out), b - a)


@settings(max_examples=60)
@given(st.data(), SHAPES)
def test_any_permutation(data, shape):
    x, dims = data.draw(views(shape)), data.draw(st.permutations(range(len(shape))))
    y = hpclab.permute_copy(x, dims)
    assert y.is_contiguous()
    assert torch.equal(y, x.permute(dims))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu"])
def test_the_fast_formulas_on_every_16_bit_number(device, name, dtype):
    x = torch.arange(-(2**15), 2**15, device=device).to(torch.int16).view(dtype)
    x = x[x.isfinite()]
    wide = x.double()
    gate = torch.special.erfc(-wide / 2**0.5) / 2 if name == "gelu" else wide.sigmoid()
    exact = gate if name == "sigmoid" else wide * gate
    # One rounding step, with no allowance for torch's own error, except far out in the tail:
    # there the sigmoid flushes to zero, and GELU has left the range of its fit.
    slack = 1e-15 if name == "gelu" else 1e-35
    assert first_error(getattr(hpclab, name)(x), exact, exact.to(dtype), slack=slack) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_extremes_stay_finite(device, dtype):
    x = torch.tensor([20, -20, 100, -100, 1e4, -1e4], dtype=dtype, device=device).requires_grad_()
    for y in hpclab.gelu(x, approximate="tanh"), hpclab.gelu(x), hpclab.sigmoid(x):
        assert y.isfinite().all()
        assert torch.autograd.grad(y.sum(), x)[0].isfinite().all()


def test_the_sign_of_zero(device):
    x = torch.tensor([0.0, -0.0], device=device)
    for name in "neg", "abs", "sqrt", "tanh":
        assert torch.equal(getattr(hpclab, name)(x).signbit(), getattr(torch, name)(x).signbit())


def test_a_repeated_call_takes_its_new_tensors_and_numbers(device):
    for number in 2.0, -3, 1e300, torch.tensor(0.5), torch.tensor(4.0):
        x = torch.randn(9, 8, device=device)
        factor = torch.as_tensor(number, dtype=torch.float64).float()
        assert torch.equal(hpclab.mul(x, number), x * factor)
        assert torch.equal(hpclab.where(x > 0, number, x[0]), torch.where(x > 0, factor, x[0]))


def test_in_place_is_seen_by_autograd(device):
    x = torch.randn(1001, device=device)
    expected = x.relu()
    product = x * torch.ones_like(x, requires_grad=True)
    assert hpclab.elementwise.relu(x, x) is x
    assert torch.equal(x, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_out_in_inference_mode_and_under_compile(device):
    with torch.inference_mode():
        x = torch.randn(9, device=device)
        assert torch.equal(hpclab.neg(x, torch.empty_like(x)), -x)
    x, y = torch.randn(9, device=device), torch.zeros(9, device=device)
    torch.compile(hpclab.neg, fullgraph=True, backend="aot_eager")(x, y)
    assert torch.equal(y, -x)


def test_interleaved_views_do_not_overlap(device):
    x = torch.randn(6, 16, device=device)
    hpclab.neg(x[:, :8], x[:, 8:])
    assert torch.equal(x[:, 8:], -x[:, :8])
    with pytest.raises(ValueError, match="partly overlaps `other`"):
        hpclab.add(x, x[0], out=x)


def test_an_out_whose_elements_share_memory_is_refused(device):
    windows = torch.zeros(10, device=device).unfold(0, 4, 2)
    with pytest.raises(ValueError, match=r"`out`.*share memory"):
        hpclab.neg(torch.ones(4, 4, device=device), windows)


def test_the_memory_format_is_kept(device):
    x = torch.randn(2, 8, 3, 5, device=device).contiguous(memory_format=torch.channels_last)
    assert hpclab.relu(x).stride() == x.stride()
    assert hpclab.add(torch.ones(8, 1, 1, device=device), x).stride() == x.stride()


def test_a_lazily_negated_view(device):
    x = torch.randn(9, dtype=torch.complex64, device=device).conj().imag
    assert torch.equal(hpclab.relu(x), x.relu())


def test_only_what_a_gradient_needs_is_kept():
    a, b = torch.randn(9, requires_grad=True), torch.randn(9)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.data_ptr()), id):
        hpclab.add(a, b)
        hpclab.mul(a, b)
        y = hpclab.relu(a)
    assert kept == [b.data_ptr(), y.data_ptr()]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: hpclab.add(x, x[:2]), ValueError, r"`other` has shape \(2, 4\)"),
        (lambda x: hpclab.add(x, 1j), TypeError, "`other` must be a tensor, not complex"),
        (lambda x: hpclab.add(1, 2), TypeError, "`input` must be a tensor"),
        (lambda x: hpclab.relu(x.numpy()), TypeError, "`input` must be a tensor, not ndarray"),
        (lambda x: hpclab.relu(x, True), TypeError, "`out` must be a tensor, not bool"),
        (lambda x: hpclab.gelu(x, approximate="fast"), ValueError, "`approximate`"),
        (lambda x: hpclab.leaky_relu(x, x), TypeError, "`out` by keyword"),
        (lambda x: hpclab.div(x, x, rounding_mode="floor"), NotImplementedError, "rounding_mode"),
        (lambda x: hpclab.where(x > 0, 1, 0), TypeError, "both integers"),
        (lambda x: hpclab.mul(x > 0, 2.0), TypeError, "`input` is torch.bool"),
        (lambda x: hpclab.clamp(x), ValueError, "`min`, `max`"),
        (lambda x: hpclab.cast(x, torch.int8), TypeError, "`dtype` is torch.int8"),
        (lambda x: hpclab.transpose_copy(x, 0, 2), IndexError, "`dim1` is 2"),
        (lambda x: hpclab.permute_copy(x, (0, 0)), ValueError, "`dims`"),
        (lambda x: hpclab.elementwise.define("f", ""), ValueError, "no function called 'f'"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.ones(3, 4))


def test_a_missing_derivative_raises():
    x = torch.randn(9, requires_grad=True)
    y = hpclab.tanh(x)
    for _ in range(2):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no derivative"):
        y.sum().backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        hpclab.tanh(forward_ad.make_dual(x.detach(), torch.ones(9)))


def test_a_function_of_ones_own(device):
    softsign = hpclab.elementwise.define("softsign", SOFTSIGN)
    x = torch.randn(7, 9, device=device).t().requires_grad_()
    for function in softsign, torch.compile(softsign, fullgraph=True, backend="aot_eager"):
        ours, theirs = function(x), F.softsign(x)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))
    edited = hpclab.elementwise.define("softsign", SOFTSIGN.replace("return x /", "return -x /"))
    torch.testing.assert_close(edited(x), -theirs)


def test_a_defined_functions_error_has_its_own_line():
    broken = hpclab.elementwise.define("f", "__device__ float f(float x) {\n  return y;\n}")
    with pytest.raises(hpclab.CompileError, match=r'<f>:2: error: identifier "y"'):
        broken(torch.ones(3))


@pytest.mark.parametrize(("shape", "other"), [((4096, 64), (4096, 64)), ((4096, 64), (64,))])
def test_aligned_operands_move_in_whole_packs(shape, other):
    a, b = (torch.zeros(each, dtype=torch.bfloat16) for each in (shape, other))
    with watch(trace=True) as launches:
        hpclab.add(a, b)
    (launch,) = launches
    assert launch.trace.total("global", "load").requests == 2 * a.numel() // (32 * 8)


@pytest.mark.gpu
def test_nothing_is_allocated_beyond_the_output():
    x = torch.randn(1024, 1024, device="cuda")
    y = torch.empty_like(x)
    for call, expected in (lambda: hpclab.elementwise.relu(x, y), 0), (lambda: hpclab.abs(x), 1):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        assert torch.cuda.max_memory_allocated() - before == expected * x.nbytes
    assert torch.equal(y, x.relu())


@pytest.mark.large
@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    x = torch.randn(2**16 + 8, 2**15, dtype=torch.bfloat16, device="cuda")
    last = slice(-9, None)
    assert torch.equal(hpclab.relu(x)[last], x[last].relu())
    assert torch.equal(hpclab.neg(x.view(-1)[1:])[last], -x.view(-1)[last])
    assert torch.equal(hpclab.add(x, x[0])[last], x[last] + x[0])
    assert torch.equal(hpclab.transpose_copy(x, 0, 1)[last], x.t()[last])
    assert torch.equal(hpclab.transpose_copy(x, 0, 1)[:, last], x.t()[:, last])


@pytest.mark.gpu
def test_a_model_under_inductor_with_cuda_graphs():
    def block(ops, x, weight, bias):
        gate, up = ops[0](x @ weight, bias).chunk(2, dim=-1)
        return ops[1](gate, up)

    inputs = [torch.randn(s, device="cuda", requires_grad=True) for s in [(8, 16), (16, 64), (64,)]]
    compiled = torch.compile(block, fullgraph=True, mode="reduce-overhead")
    expected = block((torch.add, lambda a, b: F.silu(a) * b), *inputs)
    gradients = torch.autograd.grad(expected.sum(), inputs)
    for _ in range(3):  # a warm-up, the capture and a replay
        y = compiled((hpclab.add, hpclab.swiglu), *inputs)
        torch.testing.assert_close(y, expected)
        ours = torch.autograd.grad(y.sum(), inputs)
        torch.testing.assert_close(ours, gradients, rtol=1e-4, atol=1e-4)
        del y, ours


@pytest.mark.parametrize("operator", [hpclab.swiglu, hpclab.geglu])
def test_a_gates_two_gradients_take_one_launch(operator):
    halves = torch.randn(3, 48).requires_grad_().chunk(2, dim=-1)
    y = operator(*halves)
    with hpclab.runtime.watch() as launches:
        torch.autograd.grad(y, halves, y.detach())
    assert len(launches) == 1
