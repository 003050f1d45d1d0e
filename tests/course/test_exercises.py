"""The exercises themselves: solutions pass, and starters and wrong kernels fail as they should."""

import dataclasses
import itertools
import re

import pytest
import torch

import hpclab
from hpclab.course import grading, lesson
from hpclab.course.accuracy import as_tuple
from hpclab.course.exercise import exercises_of, find_exercise
from hpclab.course.exercise_views import ExerciseView, solution_path
from hpclab.course.lessons import all_lessons
from hpclab.course.settings import demand_of, meets
from tests.course.mistakes import assert_fails, spoilt

PRODUCT = "const float* a, const float* b, float* c, int m, int n, int k"
QKV = "const float* q, const float* k, const float* v"

# Names and signatures are promised, as learners keep their answers. Then why each starter fails.
PROMISED = {
    "axpy": ("float a, const float* x, const float* y, float* out, int n", "nothing was written"),
    "add_bias": (
        "const float* x, const float* bias, float* y, int rows, int cols",
        "out-of-bounds",
    ),
    "add_relu": ("const bfloat16* x, const bfloat16* skip, bfloat16* y, int n", "2.0 bytes a lane"),
    "grayscale": ("const float* rgb, float* gray, int n", "budget .*coalesced"),
    "rotate": ("const float* x, float* y, int rows, int cols", "nothing was written"),
    "row_dot": ("const float* a, const float* b, float* out, int cols", "nothing was written"),
    "row_max": ("const float* x, float* out, int rows, int cols", "lane 16 .* mask 0x0000ffff"),
    "standardize": ("const float* x, float* y, int cols", "race: .*`partials`"),
    "logsumexp": ("const float* x, float* out, int cols", "x is read 2 times"),
    "compact": ("const float* x, float* kept, int* counts, int cols", "nothing was written"),
    "vecmat": ("const float* x, const float* w, float* y, int n, int k", r"sectors .*\n.*w\[i"),
    "ragged_tiles": (PRODUCT, "out-of-bounds: .*`b`"),
    "outer_products": (PRODUCT, "A thread makes .* for each load"),
    "router": (
        "const half* x, const half* w, float* scores, float* best, int k",
        r"labelled = 1.\n.*\[0, 2\] is 8, not 2",
    ),
    "three_stages": (PRODUCT, "race: .*`a_stages`.* asynchronous copy"),
    "tiled_filter": (
        "const float* x, const float* w, float* y, int rows, int cols",
        "uninitialized: .*`patch`",
    ),
    "strided_windows": (
        "const float* x, const float* w, float* y, int images, int height, int width, int channels",
        r"width = 4, channels = 1.\n.*\[0, 0, 1, 0\]",
    ),
    "winograd_back": ("const float* m, float* y, int down, int along", "nothing was written"),
    "strided_gradient": (
        "const float* dy, const float* w, int n, int stride, float* dx, int taps",
        "n = 5, taps = 3, stride = 2",
    ),
    "rescale": (f"{QKV}, float* out, int keys", "wrong for keys = 33"),
    "causal_edge": (f"{QKV}, float* out, int queries, int keys", "wrong for queries = 1, keys = 2"),
    "second_product": (
        "const half* q, const half* k, const half* v, float* out, int keys",
        "is right, but .*no shared memory",
    ),
    "query_gradient": (
        f"{QKV}, const float* out, const float* lse, const float* d_out, float* d_q, int keys",
        r"keys = 1.\n.*, not -?0 ",
    ),
    "merge_splits": (
        "const float* parts, const float* lse, float* out, int splits",
        "nothing was written",
    ),
    "ring_sums": (
        "const __grid_constant__ TensorMap x, float* sums, int rows, int cols",
        r"(?s)deadlock: .*empty\[stage\].wait.*the parity",
    ),
    "box_matvec": (
        "const __grid_constant__ TensorMap a, const float* x, float* y, int rows, int cols",
        "(?s)deadlock: .*bytes landed that it does not expect.*counts in full",
    ),
    "unit_rows": ("const float* x, float* y, int cols", "wrong for rows = 2, cols = 513"),
    "late_product": (
        "const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k, "
        "const __grid_constant__ TensorMap v, float* out, int tiles",
        "race: an accumulator is used",
    ),
    "nine_taps": (
        "const __grid_constant__ TensorMap x, const float* w, int stride, int padding, "
        "int dilation, float* y, int pixels, int rows, int cols",
        "deadlock",
    ),
    "scaled_tile": (
        "const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, "
        "const float* a_scales, const float* b_scales, float* c, int n, int k",
        "wrong for .*k = 1024, spread = 0",
    ),
    "zero_scale": ("const float* x, float* y, float* scales, int cols", "small = 0.\n.*nan"),
    "pack_int4": ("const signed char* codes, int* words, int n", "nothing was written"),
    "zero_points": (
        "const float* x, unsigned char* codes, float* scales, unsigned char* zeros",
        "nothing was written",
    ),
    "int8_gemv": (
        "const signed char* w, const float* scales, const signed char* x, const int* zero, "
        "float* y, int cols",
        "no `dp4a`",
    ),
}

AXPY = "out[i] = a * x[i] + y[i];"
LOOP = "int i = thread; i < n; i += threads"
RUN = "int i = thread * (n / threads + 1); i < min(n, (thread + 1) * (n / threads + 1)); ++i"
BARRIER = "__syncthreads();"

# An edit to a solution, the reason that it must fail for, and what the verdict must say.
WRONG = {
    "writes NaN": ("axpy", AXPY, 'out[i] = nanf("");', "result", r"n = 1\.\n.*\[0\] is nan.*\n  a"),
    "writes nothing": ("axpy", AXPY, "", "result", "nothing was written"),
    "lacks its guard": ("add_relu", "if (i < n)", "", "out-of-bounds", "for n = 1\\."),
    "lacks a barrier": ("rotate", BARRIER, "", "race|uninitialized", "`tile`"),
    "needs constant input": ("axpy", "x[i]", "x[0]", "result", r"n = 2\.\n.*element \[1\]"),
    "needs square input": ("add_bias", "row * cols", "row * rows", "result", "rows = 2, cols = 3"),
    "lacks its loop": ("axpy", "i += threads", "i = n", "result", r"n = 385\.\n.*\[384\]"),
    "drops the tail": ("add_relu", "(i < n)", "(n < 8 && i < n)", "result", "written: 1 of 9"),
    "writes its input": ("axpy", AXPY, AXPY + "((float*)y)[i] = 7;", "result", "changes y"),
    "returns early": ("grayscale", "  for (", "  if (threadIdx.x >= pixels) return;\n  for (",
                      "barrier|uninitialized", "for n = 1\\."),
    "is not coalesced": ("axpy", LOOP, RUN, "budget", r"The loads use .*\n  at <code>:8"),
    "reads twice": ("axpy", "+ y[i]", "+ (y[i] + ((volatile float*)y)[i]) / 2", "budget", "y is"),
    "has bank conflicts": ("rotate", "TILE + 1", "TILE", "budget", r"passes where .*\n.*:19: "),
    "starts a maximum at 0": ("row_max", "__uint_as_float(0xff800000)", "0", "result", "= -10"),
    "uses an atomic": ("row_dot", "out[blockIdx.x] = sum;", "atomicExch(out + blockIdx.x, sum);",
                       "budget", "atomic operation in global memory"),
    "has too many barriers": ("row_dot", BARRIER, BARRIER * 3, "budget", "3 barriers.*pass 2"),
    "has too many a chunk": ("compact", BARRIER, BARRIER * 2, "budget", "32 barriers.*pass 24"),
    "subtracts infinities": ("logsumexp", "= LOWEST", "= logf(0)", "result", "masked.*\n.*nan"),
    "keeps zeros": ("compact", "value > 0.0f", "col < cols && value >= 0.0f", "result", "element"),
}  # fmt: skip


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(grading, "new_seed", itertools.count().__next__)


def view(name):
    return ExerciseView(*find_exercise(name))


def test_each_lesson_has_some_with_names_of_their_own():
    each = [[exercise.name for exercise in exercises_of(lesson)] for lesson in all_lessons()]
    assert all(len(names) >= 4 for names in each)
    assert sorted(itertools.chain(*each)) == sorted(PROMISED)
    assert [row[0] for row in lesson("01").exercises().rows] == each[0]


def test_a_notebook_can_list_only_its_own():
    rows = lesson("07").exercises("late_product", "ring_sums").rows
    assert [row[0] for row in rows] == ["ring_sums", "late_product"]
    with pytest.raises(ValueError, match="no exercise 'ring_sum': choose from ring_sums"):
        lesson("07").exercises("ring_sum")


@pytest.mark.parametrize("name", PROMISED)
def test_the_starter_states_the_signature_and_the_budget(name):
    _, exercise = find_exercise(name)
    starter = re.sub(r"\s*\n(//)?\s*", " ", view(name).path.read_text())
    assert exercise.parameters == PROMISED[name][0]
    assert exercise.signature in starter
    assert repr(view(name)).splitlines()[-1] in starter
    assert "Block: " in repr(view(name))


@pytest.mark.parametrize("name", PROMISED)
def test_the_outputs_follow_the_inputs(name):
    """A verdict names them by their places."""
    _, exercise = find_exercise(name)
    inputs = exercise.inputs(**exercise.sizes[0])
    outputs = as_tuple(exercise.reference(*inputs))
    parameters = exercise.parameters.split(", ")[len(inputs) :][: len(outputs)]
    assert parameters and all("*" in each and "const" not in each for each in parameters)


@pytest.mark.parametrize("name", PROMISED)
def test_the_solution_passes(name, device):
    _, exercise = find_exercise(name)
    if device.type == "cuda" and not meets(device, demand_of(exercise.target)):
        pytest.skip(f"needs {exercise.target}")
    trusted = dataclasses.replace(exercise, emulator_only=False)
    with hpclab.runtime.watch() as launches:
        verdict = grading.grade(trusted, hpclab.Module(path=solution_path(view(name))), device)
    assert verdict, verdict
    tensors = [each for each in launches[-1].args if isinstance(each, torch.Tensor)]
    assert tensors[0].device.type == device.type


@pytest.mark.parametrize("name", PROMISED)
def test_the_starter_fails_for_its_reason(name):
    verdict = view(name).check()
    assert not verdict
    assert re.search(PROMISED[name][1], repr(verdict)), verdict


@pytest.mark.parametrize("mistake", WRONG)
def test_a_wrong_kernel_fails_for_its_reason(mistake):
    name, old, new, reason, words = WRONG[mistake]
    assert_fails(view(name), spoilt(view(name), {old: new}), reason, words)


@pytest.mark.gpu
def test_the_gpu_is_asked_too_but_never_runs_a_wild_kernel():
    solution = solution_path(view("axpy")).read_text()
    assert view("axpy").check(solution.replace("out[i]", "out[i + (1 << 30)]")).reason != "passed"
    assert torch.ones(1, device="cuda").item() == 1
    if torch.cuda.get_device_capability() != (8, 0):  # which is what the emulator compiles for
        verdict = view("axpy").check(solution.replace("+ y[i]", "+ y[i] * (__CUDA_ARCH__ == 800)"))
        assert "for n = 1 on the GPU" in verdict.summary


def test_inputs_are_fresh_and_the_learners_seed_is_kept(monkeypatch):
    monkeypatch.undo()
    verdicts = set()
    for _ in range(2):
        state = torch.manual_seed(0).get_state()
        verdicts.add(repr(view("axpy").check()))
        assert torch.get_rng_state().equal(state)
    assert len(verdicts) == 2
