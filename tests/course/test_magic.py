import pytest
import torch
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import hpclab
from hpclab.course import learning_path, lesson
from hpclab.course.exercise_views import solution_path

FILL = "__global__ void fill(float* y) {\n  y[threadIdx.x] = 3;\n}\n"


@pytest.fixture(scope="module")
def ipython(tmp_path_factory):
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path_factory.mktemp("ip")))
    shell.run_line_magic("load_ext", "hpclab.course")
    yield shell
    InteractiveShell.clear_instance()


@pytest.fixture
def cuda(ipython):
    """Runs a cell, and returns the variables that it bound."""

    def run(cell, line=""):
        ipython.reset()
        before = set(ipython.user_ns)
        ipython.run_cell_magic("cuda", line, cell)
        return {name: ipython.user_ns[name] for name in set(ipython.user_ns) - before}

    return run


def test_each_plain_kernel_gets_a_variable(cuda, device):
    cell = """
    template <int N> __global__ void put(float* y) { *y = N; }
    template __global__ void put<9>(float*);
    extern "C" __global__ void __launch_bounds__(32) one(float* y) { *y = 1; }
    namespace mine { __global__ void two(float* y) { *y = 2; } }
    struct Index { int at; };
    __global__ void three(float* y) { *y = 3; }
    __global__ void indexed(Index index) {}
    // __global__ void commented(float* y) {}
    #if 0
    __global__ void disabled(float* y) {}
    #endif
    """
    bound = cuda(cell, "module")
    assert set(bound) == {"one", "two", "three", "indexed", "module"}
    y = torch.zeros(4, device=device)
    kernels = bound["one"], bound["two"], bound["three"], bound["module"].get_function("put<4>")
    for at, kernel in enumerate(kernels):
        kernel(1, 1, (y[at:],))
    assert y.tolist() == [1, 2, 3, 4]


def test_errors_are_at_the_cells_own_lines(cuda):
    with pytest.raises(hpclab.CompileError, match=r"<cell>:3: error") as compiling:
        cuda(FILL.replace("3", "undeclared"))
    with pytest.raises(hpclab.KernelError, match=r"<cell>:3: y\[threadIdx") as running:
        cuda(FILL)["fill"](1, 32, (torch.empty(31),))
    assert compiling.value.line == running.value.line == 3


def test_a_cell_without_a_kernel_is_still_compiled(cuda):
    assert cuda("__device__ int one() { return 1; }") == {}
    with pytest.raises(hpclab.CompileError, match=":2: error"):
        cuda("__device__ int one() { return two; }")


@pytest.mark.parametrize("line", ["a b", "1st", "class", "--check", "--fast", "fill"])
def test_a_bad_first_line_is_explained(cuda, line):
    with pytest.raises(UsageError, match=r"use %%cuda|another name"):
        cuda(FILL, line)


def test_a_cell_is_checked_as_an_answer(ipython):
    def check(cell):
        return ipython.run_cell_magic("cuda", "--check axpy", cell)

    solution = solution_path(lesson("01").exercise("axpy")).read_text()
    assert check(solution)
    assert ipython.user_ns["axpy"].name == "axpy"
    assert "at <cell>:9: out[i]" in check(solution.replace("i < n", "i <= n")).details
    assert "<cell>:9: error" in check(solution.replace("y[i]", "z[i]")).details
    with pytest.raises(UsageError, match="no exercise 'saxpy'"):
        ipython.run_cell_magic("cuda", "--check saxpy", solution)


def test_a_pass_in_a_cell_is_progress(ipython, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    starter = lesson("01").exercise("axpy").path.read_text()
    loop = "for (int i = blockIdx.x * 128 + threadIdx.x; i < n; i += 384) out[i] = a * x[i] + y[i];"
    assert not ipython.run_cell_magic("cuda", "--check axpy", starter)
    assert learning_path.passed_on("axpy") is None
    assert ipython.run_cell_magic(
        "cuda", "--check axpy", starter.replace("// Your code here.", loop)
    )
    assert learning_path.passed_on("axpy")


def test_a_cell_may_be_for_hopper(ipython, cuda):
    solution = solution_path(lesson("07").exercise("unit_rows")).read_text()
    assert set(cuda(solution)) == {"unit_rows"}
    with pytest.raises(hpclab.CompileError, match="<cell>:6: error"):
        cuda(solution.replace("#include <hpclab/cluster.cuh>", "int wrong = missing;"))
    without_needs = solution.replace("// Needs: sm_90", "//")
    assert ipython.run_cell_magic("cuda", "--check unit_rows", without_needs)
