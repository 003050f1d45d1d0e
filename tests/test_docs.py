import re
from pathlib import Path

import pytest
import torch

import hpclab
from hpclab.course import recordings
from hpclab.course.lessons import all_lessons
from site_src.update_readme import HEADLINE
from tests.ops.table import CASES

ROOT = Path(__file__).parents[1]


def run_examples(page):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.M)
    assert examples
    names = {}
    exec("\n".join(examples), names)
    return names


def check_readme(capsys):
    names = run_examples("README.md")
    assert names["x"].grad.abs().sum() > 0
    assert names["v"][:4].tolist() == [3, 1, 3, 1]
    assert "sectors" in capsys.readouterr().out
    return names["device"]


def test_the_readme_example_on_the_emulator(capsys, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert check_readme(capsys) == "cpu"


@pytest.mark.gpu
def test_the_readme_example_on_the_gpu(capsys):
    assert check_readme(capsys) == "cuda"


@pytest.mark.parametrize(
    "page",
    [
        "kernels.md",
        "profiling.md",
        "operators.md",
        "products.md",
        "convolution.md",
        "attention.md",
        "quantization.md",
        "models.md",
    ],
)
def test_the_examples_of_a_guide(page):
    assert run_examples(f"site_src/{page}")["y"].isfinite().all()


SNIPPETS = re.findall(
    r"^```cuda\n(.*?)^```", (ROOT / "site_src/quick_reference.md").read_text(), re.DOTALL | re.M
)
HEADERS = "mbarrier", "tma", "warp_multiply"


@pytest.mark.parametrize("snippet", SNIPPETS, ids=range(len(SNIPPETS)))
def test_a_cuda_snippet_runs_without_a_fault_and_writes_its_result(snippet):
    """A snippet is the body of a kernel for one warp, or for 32 x 32 threads."""
    code = "".join(f"#include <hpclab/{name}.cuh>\n" for name in HEADERS)
    code += "using namespace hpclab;\n__global__ void sample(const float* x, float* y, int n, "
    code += f"const __grid_constant__ TensorMap map) {{\n{snippet}}}"
    x, y = torch.rand(32, 32) + 1, torch.zeros(32, 32)
    block = (32, 32) if "threadIdx.y" in snippet else 32
    with hpclab.target("sm_90"):
        sample = hpclab.Module(code=code).get_function("sample")
        sample(1, block, (x, y, x.numel(), hpclab.TensorMap(x, (32, 32))))
    assert y.isfinite().all() and y[0, 0] > 0


def test_the_table_of_operators_has_each_once_with_the_derivatives_that_are_tested():
    page = (ROOT / "site_src" / "operators.md").read_text()
    orders = ["None", "First", "Second"]
    rows = re.findall(rf"^\|[^|]*\|([^|]*)\|[^|]*\| ({'|'.join(orders)}) \|", page, re.MULTILINE)
    shown = [(name, order) for names, order in rows for name in re.findall(r"\w+", names)]
    tested = {}
    for case in sorted(CASES, key=lambda case: case.derivatives):
        tested[case.name.partition("-")[0]] = orders[case.derivatives]
    assert sorted(shown) == sorted(each for each in tested.items() if each[0] in hpclab.__all__)


def test_the_readme_has_the_recorded_speeds():
    speeds = [
        f"{recordings.speed(row):.3f}"
        for lesson in all_lessons(ROOT / "lessons")
        for group in lesson.select()
        for row in recordings.load(lesson, group.name).data["yardstick"]
        if row["case"] in HEADLINE
    ]
    shown = re.findall(r"([\d.]+)× \|", (ROOT / "README.md").read_text())
    assert len(speeds) == len(HEADLINE)
    assert shown == speeds, "run site_src/update_readme.py"
