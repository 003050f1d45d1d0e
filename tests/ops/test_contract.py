"""What every operator promises, tried on the typical case of each."""

import threading

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hpclab
from hpclab.course.accuracy import as_tuple
from tests.ops.case import (
    NAN,
    Make,
    check,
    differentiate,
    incoming_gradients,
    leaves_of,
    parameters,
)
from tests.ops.table import TYPICAL


def on_both(cases=TYPICAL, dtype=torch.float32):
    return pytest.mark.parametrize(("case", "dtype", "device"), list(parameters(cases, [dtype])))


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.parametrize("case", TYPICAL, ids=lambda c: c.name)(test))


DIFFERENTIABLE = [case for case in TYPICAL if case.derivatives]
WITH_OUT = [case for case in TYPICAL if case.takes_out]


def surrounded(like, *shape):
    return like.new_full(shape, NAN if like.is_floating_point() else 0)


def transposed(x):
    backwards = list(range(x.dim()))[::-1]
    return x.permute(backwards).contiguous().permute(backwards)


def sliced(x):
    return surrounded(x, *x.shape, 2)[..., 1].copy_(x)


def padded_rows(x):
    return surrounded(x, *x.shape[:-1], x.shape[-1] + 3)[..., :-3].copy_(x) if x.dim() else x


def one_element_in(x):
    return surrounded(x, x.numel() + 1)[1:].view(x.shape).copy_(x)


def expanded(x):
    return x[:1].expand(x.shape) if x.dim() else x


VIEWS = [transposed, sliced, padded_rows, one_element_in]


def everything(case, inputs, operator=None):
    """The results, and then the gradients."""
    leaves = leaves_of(inputs, None if case.derivatives else ())
    results = as_tuple((operator or case.operator)(*leaves))
    if not case.derivatives:
        return list(results)
    return [*results, *differentiate(results, leaves, [y.detach() for y in floats(results)])]


def floats(tensors):
    return [tensor for tensor in tensors if tensor.is_floating_point()]


def assert_same_bits(ours, theirs):
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@on_both(dtype=torch.bfloat16)
@pytest.mark.parametrize("view", [*VIEWS, expanded])
def test_any_strides(case, dtype, device, view):
    inputs = [view(x) for x in case.inputs(Make(dtype, device))]
    check(case, inputs, grads=lambda results: [view(g) for g in incoming_gradients(results)])


@on_both(DIFFERENTIABLE)
def test_gradient_of_a_sum(case, dtype, device):
    def ones(results):
        return [y.new_ones(()).expand(y.shape) for y in floats(results)]

    check(case, case.inputs(Make(dtype, device)), grads=ones)


@on_both(DIFFERENTIABLE)
def test_only_one_input_requires_a_gradient(case, dtype, device):
    inputs = case.inputs(Make(dtype, device))
    for index in range(len(inputs)):
        check(case, inputs, wanted=[index])


@on_both(DIFFERENTIABLE)
def test_grad_modes_and_backward_twice(case, dtype, device, deterministic):
    leaves = leaves_of(case.inputs(Make(dtype, device)))
    results = as_tuple(case.operator(*leaves))
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            untracked = as_tuple(case.operator(*leaves))
        assert not any(y.requires_grad for y in untracked)
        assert_same_bits(untracked, results)
    grads = incoming_gradients(results)
    first = differentiate(results, leaves, grads, retain_graph=True)
    assert_same_bits(differentiate(results, leaves, grads), first)


@on_both(WITH_OUT, torch.bfloat16)
@pytest.mark.parametrize("view", VIEWS)
def test_out_with_any_strides(case, dtype, device, view):
    inputs = case.inputs(Make(dtype, device))
    expected = case.operator(*inputs)
    out = view(torch.full_like(expected, NAN))
    assert case.operator(*inputs, out=out) is out
    assert_same_bits([out], [expected])
    storage = out.new_empty(0).set_(out.untyped_storage())
    assert storage.isnan().sum() == storage.numel() - out.numel()


@on_both(WITH_OUT)
def test_a_wrong_out_is_refused(case, dtype, device):
    inputs = case.inputs(Make(dtype, device))
    out = case.operator(*inputs)
    for wrong in out[1:], out.double(), out.to("meta"), expanded(out):
        with pytest.raises((TypeError, ValueError), match="`out`"):
            case.operator(*inputs, out=wrong)
    with pytest.raises(RuntimeError, match="`out`"):
        case.operator(*leaves_of(inputs), out=out)

    index = next(n for n, x in enumerate(inputs) if x.dtype == dtype)
    size = max(out.numel(), inputs[index].numel())
    shared = inputs[index].new_zeros(size + 1)
    shifted = list(inputs)
    shifted[index] = shared[: inputs[index].numel()].view(inputs[index].shape)
    with pytest.raises(ValueError, match=r"`out` .*overlaps `\w+`"):
        case.operator(*shifted, out=shared[1:].view(out.dtype)[: out.numel()].view(out.shape))
    assert not shared.any()


@on_both()
def test_wrong_inputs_are_named(case, dtype, device):
    inputs = case.inputs(Make(dtype, device))
    for index, x in enumerate(inputs):
        wrongs = [x.double(), x.to(torch.int16), x.float().to_sparse(), "text"]
        if len(inputs) > 1 and x.dim():
            wrongs.append(x.to("meta" if device == "cpu" else "cpu"))
        for wrong in wrongs:
            with pytest.raises((TypeError, ValueError), match=r"`\w+`"):
                case.operator(*inputs[:index], wrong, *inputs[index + 1 :])


OPCHECKS = [
    "test_schema",
    "test_autograd_registration",
    "test_faketensor",
    "test_aot_dispatch_dynamic",
]


@on_both()
def test_opcheck(case, dtype, device, deterministic):
    calls = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == "hpclab":
                calls.setdefault(func, (args, kwargs))
            return func(*args, **kwargs or {})

    with Recorder():
        everything(case, case.inputs(Make(dtype, device)))
    assert calls
    for func, (args, kwargs) in calls.items():
        args = [x.detach() if torch.is_tensor(x) else x for x in args]
        # The check of the schema does arithmetic on the arguments, and torch has none for FP8.
        has_fp8 = any(x.itemsize == 1 for x in floats(filter(torch.is_tensor, args)))
        torch.library.opcheck(func, args, kwargs, test_utils=OPCHECKS[has_fp8:])


@on_both()
def test_compiles_whole(case, dtype, device, deterministic):
    torch.compiler.reset()
    compiled = torch.compile(case.operator, fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = case.inputs(Make(dtype, device))
    assert_same_bits(everything(case, inputs, compiled), everything(case, inputs))


@on_both(dtype=torch.bfloat16)
def test_autocast_gives_torchs_dtypes(case, dtype, device):
    first, *others = case.inputs(Make(dtype, device))
    inputs = [first, *(x.float() if x.dtype == dtype else x for x in others)]
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = everything(case, inputs), everything(case, inputs, case.reference)
    assert [y.dtype for y in ours] == [y.dtype for y in theirs]


# Allocations, views and autograd's bookkeeping.
NO_ARITHMETIC = """
    _reshape_alias _to_copy _unsafe_view alias as_strided clone contiguous copy_ detach empty
    empty_like empty_strided expand expand_as fill_ flatten full full_like movedim mT narrow
    new_empty new_empty_strided new_full new_zeros permute randint random_ reshape resize_
    select slice squeeze t to transpose unflatten unsqueeze view view_as zero_ zeros zeros_like
"""


@on_both()
def test_torch_does_no_arithmetic(case, dtype, device):
    inputs = case.inputs(Make(dtype, device))
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        everything(case, inputs)
    called = {event.name for event in profile.function_events}
    assert any(name.startswith("hpclab::") for name in called)
    aten = {name.removeprefix("aten::") for name in called if name.startswith("aten::")}
    assert aten <= set(NO_ARITHMETIC.split())


@on_both(dtype=torch.float16)
def test_the_oldest_target(case, dtype, device):
    with hpclab.target("sm_75"):
        check(case, case.inputs(Make(dtype, device)))


@on_gpu
def test_side_stream_and_graph_capture(case, deterministic):
    static, fresh = (case.inputs(Make(case.dtypes[0], "cuda", seed)) for seed in (1, 2))
    expected = everything(case, fresh)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(5_000_000)  # a kernel on any other stream would run before the copies
        late = [torch.zeros_like(x).copy_(x) for x in fresh]
        assert_same_bits(everything(case, late), expected)
        graph.capture_begin()
        captured = everything(case, static)
        graph.capture_end()
        for target, source in zip(static, fresh, strict=True):
            target.copy_(source)
        for _ in range(2):
            graph.replay()
            assert_same_bits(captured, expected)


@on_gpu
def test_from_a_new_thread(case, deterministic):
    inputs = case.inputs(Make(case.dtypes[0], "cuda"))
    results = []
    thread = threading.Thread(target=lambda: results.extend(as_tuple(case.operator(*inputs))))
    thread.start()
    thread.join()
    assert_same_bits(results, as_tuple(case.operator(*inputs)))


@on_gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_current(case):
    check(case, case.inputs(Make(case.dtypes[0], "cuda:1")))
    assert torch.cuda.current_device() == 0


@on_gpu
def test_cupy_arrays(case, deterministic):
    import cupy

    inputs = case.inputs(Make(case.dtypes[0], "cuda"))
    if any(x.itemsize == 1 for x in floats(inputs)):
        pytest.skip("CuPy has no FP8 arrays")
    results = as_tuple(case.operator(*map(cupy.from_dlpack, inputs)))
    assert all(isinstance(y, cupy.ndarray) for y in results)
    assert_same_bits(map(torch.from_dlpack, results), as_tuple(case.operator(*inputs)))


@pytest.mark.parametrize("name", ["relu", "transpose_copy", "matmul"])
def test_a_profiler_adds_no_copy_to_a_call_with_out(name, device):
    x, out = torch.randn(16, 16, device=device), torch.empty(16, 16, device=device)
    args = {"relu": (x,), "transpose_copy": (x, 0, 1), "matmul": (x, x)}[name]
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        getattr(hpclab, name)(*args, out=out)
    assert torch.equal(out, getattr(hpclab, name)(*args))
    assert "aten::copy_" not in {event.name for event in profile.function_events}
