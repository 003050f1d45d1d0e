import struct
import warnings

import numpy as np
import pytest
import torch

import hpclab
from hpclab.runtime import cpu, watch

SCALE = """
__global__ void scale(const float* x, float* y, float factor, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = factor * x[i];
}
"""


def kernel_of(code, name, **options):
    return hpclab.Module(code=code, **options).get_function(name)


@pytest.fixture
def xy(device):
    x = torch.randn(100, device=device)
    return x, torch.zeros_like(x)


@pytest.mark.parametrize("grid", [4, (4,), [4, 1], (np.int64(4), 1, 1), torch.Size([4])])
def test_launch(xy, grid):
    x, y = xy
    kernel_of(SCALE, "scale")(grid, 32, (x, y, 3, np.int64(100)))
    assert torch.equal(y, 3 * x)


def test_scalars_take_the_width_of_their_parameters(device):
    code = """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    struct Pair { int a; float b; };
    __global__ void copy(double* y, char a, long long b, unsigned short c, double d, bool e,
                         float f, half g, __nv_bfloat16 h, Pair i, Pair j, unsigned k, float* l) {
      double all[] = {double(a), double(b), double(c), d, double(e), f, float(g), float(h),
                      double(i.a), j.b, double(k), double(l == nullptr)};
      for (int n = 0; n < 12; ++n) y[n] = all[n];
    }"""
    y = torch.zeros(12, dtype=torch.float64, device=device)
    pair = np.array([(0, 2.5)], dtype="i4,f4")
    args = 3, -(2**40), 65535, 0.1, True, 1e60, 1.5, -2, struct.pack("if", 7, 0), pair, 2**32 - 1
    kernel_of(code, "copy")(1, 1, (y, *args, None))
    assert y.tolist() == [3, -(2**40), 65535, 0.1, 1, np.inf, 1.5, -2, 7, 2.5, 2**32 - 1, 1]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda x, y: (x, y, 1.0), TypeError, r"4 arguments \(x, y, factor, n\), not 3"),
        (lambda x, y: (x, y.half(), 1.0, 9), TypeError, r"`y` is float\*.*torch.float16"),
        (lambda x, y: (x, 0, 1.0, 9), TypeError, r"`y` is float\*, so it takes a tensor"),
        (lambda x, y: (x, y, y, 9), TypeError, "`factor` is float, so it takes a number"),
        (lambda x, y: (x, y, 1.0, 9.0), TypeError, "`n` is int, so it takes an integer"),
        (lambda x, y: (x, y, 1.0, 2**31), OverflowError, "`n` is int, which holds"),
        (lambda x, y: (x, y.to("meta"), 1.0, 9), ValueError, "`y` is on meta"),
        (lambda x, y: x, TypeError, "`args` takes a tuple"),
    ],
)
def test_wrong_arguments_are_named(xy, change, error, words):
    with pytest.raises(error, match=words):
        kernel_of(SCALE, "scale")(4, 32, change(*xy))
    assert not xy[1].any()


@pytest.mark.parametrize(
    ("grid", "block", "shared", "words"),
    [
        ((1, 65536), 32, 0, "grid"),
        (2**31, 32, 0, "grid"),
        (-1, 32, 0, "grid"),
        (1, 1025, 0, "block"),
        (1, (32, 33), 0, "block"),
        (1, 0, 0, "block"),
        (1, 32, 300_000, "shared memory"),
    ],
)
def test_launches_that_a_gpu_refuses(xy, grid, block, shared, words):
    with pytest.raises(hpclab.KernelError, match=words):
        kernel_of(SCALE, "scale")(grid, block, (*xy, 1.0, 100), shared_mem=shared)


def test_a_grid_from_true_division_is_refused(xy):
    with pytest.raises(TypeError, match=r"`grid` takes one to three integers, not 3\.125"):
        kernel_of(SCALE, "scale")(100 / 32, 32, (*xy, 1.0, 100))


def test_an_empty_grid_launches_nothing(xy):
    with watch() as launches:
        kernel_of(SCALE, "scale")((4, 0), 32, (*xy, 1.0, 100))
    assert launches == []


def test_large_shared_memory_needs_no_opt_in(device):
    code = """__global__ void last(int* y) {
      extern __shared__ int words[];
      words[15999] = 7;
      *y = *(volatile int*)&words[15999];
    }"""
    y = torch.zeros(1, dtype=torch.int32, device=device)
    kernel_of(code, "last")(1, 1, (y,), shared_mem=64000)
    assert y.item() == 7


def test_kernels_of_a_module_share_its_variables(device):
    module = hpclab.Module(
        code="""__device__ int kept;
        __global__ void put(int* y) { kept = *y; }
        __global__ void get(int* y) { *y = kept + 1; }"""
    )
    y = torch.full((1,), 41, dtype=torch.int32, device=device)
    for name in "put", "get":
        module.get_function(name)(1, 1, (y,))
    assert y.item() == 42


def test_templates_namespaces_and_options(device):
    code = "namespace a { template <class T, int N> __global__ void f(T* y) { *y = N * M; } }"
    y = torch.zeros(1, dtype=torch.int64, device=device)
    kernel_of(code, "a::f<long long, 6>", options=("-DM=7",))(1, 1, (y,))
    assert y.item() == 42


def test_denormals_are_kept(device):
    x = torch.tensor([1e-40], device=device)
    y = torch.zeros_like(x)
    kernel_of(SCALE, "scale")(1, 1, (x, y, 2.0, 1))
    assert y.item() == 2 * x.item() > 0


def test_target_override(device):
    kernel = kernel_of("__global__ void arch(int* y) { *y = __CUDA_ARCH__; }", "arch")
    y = torch.zeros(1, dtype=torch.int32, device=device)
    kernel(1, 1, (y,))
    native = y.item()
    with hpclab.target("sm_75"):
        kernel(1, 1, (y,))
        assert y.item() == 750
        with pytest.raises(hpclab.KernelError, match="shared memory"):
            kernel(1, 1, (y,), shared_mem=65 * 1024)
    kernel(1, 1, (y,))
    assert y.item() == native


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(ValueError, match="sm_75, sm_80"), hpclab.target("hopper"):
        pass


def test_ptx_sass_and_resources_need_no_gpu():
    kernel = kernel_of(SCALE, "scale")
    with hpclab.target("sm_90"):
        assert ".target sm_90" in kernel.ptx()
        assert "FMUL" in kernel.sass()
        assert kernel.resources()["registers"] > 0
        assert kernel.resources()["spills"] == 0


def test_the_emulator_gives_notice_once(monkeypatch):
    monkeypatch.setattr(cpu, "_notice_due", True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        hpclab.relu(hpclab.relu(torch.ones(3)))
    assert ["emulator" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("call", [hpclab.relu, hpclab.nn.ReLU()])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_notice_names_the_callers_line(call, requires_grad, monkeypatch):
    monkeypatch.setattr(cpu, "_notice_due", True)
    with pytest.warns(UserWarning, match="emulator") as caught:
        call(torch.ones(3, requires_grad=requires_grad))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.gpu
def test_a_target_newer_than_the_gpu_is_refused():
    if torch.cuda.get_device_capability() >= (12, 0):
        pytest.skip("no target is newer than this GPU")
    with hpclab.target("sm_120"), pytest.raises(ValueError, match="newer than"):
        hpclab.relu(torch.ones(3, device="cuda"))


@pytest.mark.gpu
def test_cupy_arrays_run_on_cupys_stream():
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(np.arange(100, dtype=np.float32))
        y = cupy.empty_like(x)
        kernel_of(SCALE, "scale")(4, 32, (x, y, 2.0, 100))
        assert y.get().tolist() == list(range(0, 200, 2))
        assert hpclab.neg(x, y) is y
        with pytest.raises(ValueError, match="negative stride"):
            hpclab.neg(x[::-1])


@pytest.mark.gpu
def test_a_first_call_can_be_captured():
    x = torch.randn(100, device="cuda")
    y = torch.zeros_like(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel_of(SCALE, "scale")(4, 32, (x, y, 2.0, 100))
    assert not y.any()
    graph.replay()
    assert torch.equal(y, 2 * x)
