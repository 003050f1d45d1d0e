"""The widgets' figures, held to kernels on the emulator and to the recording."""

import itertools
import json

import pytest
import torch

import hpclab
from hpclab.course import inspect, recordings
from hpclab.course.lessons import find_lesson

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("site")]

KERNELS = hpclab.Module(
    code="""
    template <class T> __global__ void load(const char* x, char* y, int offset, int stride) {
      ((T*)y)[threadIdx.x] = ((const T*)x)[offset + threadIdx.x * stride];
    }
    __global__ void read_line(float* y, int down, int across, int padding, int swizzled) {
      __shared__ float tile[32 * 64];
      for (int i = threadIdx.x; i < 32 * 64; i += 32) tile[i] = i;
      __syncthreads();
      int row = down * threadIdx.x, column = across * threadIdx.x;
      y[threadIdx.x] = tile[row * (32 + padding) + (swizzled ? column ^ row : column)];
    }
    """
)


def work(page, widget, **values):
    """Set the controls as a reader does, and return the widget's figures."""
    for name, value in values.items():
        control = page.locator(f"#{widget} [name={name}]")
        is_menu = control.evaluate("control => control.tagName") == "SELECT"
        (control.select_option if is_menu else control.fill)(str(value))
    assert page.locator(f"#{widget} svg > *").count() > 0
    return json.loads(page.locator(f"#{widget} [role=status]").get_attribute("data-figures"))


def test_sectors_are_the_emulators(page):
    page.goto("play.html")
    x, y = torch.zeros(2, 32768, dtype=torch.int8)
    for width, kind in [(1, "char"), (2, "short"), (4, "float"), (8, "float2"), (16, "float4")]:
        for stride, offset in [(0, 3), (1, 0), (1, 1), (2, 0), (3, 5), (8, 0), (33, 16)]:
            load = KERNELS.get_function(f"load<{kind}>")
            traffic = inspect(load, 1, 32, (x, y, offset, stride)).total("global", "load")
            shown = work(page, "sectors", width=width, stride=stride, offset=offset)
            assert shown == {"sectors": traffic.sectors, "used": traffic.bytes_used}


def test_passes_are_the_emulators(page):
    page.goto("play.html")
    read_line, y = KERNELS.get_function("read_line"), torch.zeros(32)
    lines = {"column": (1, 0), "row": (0, 1), "diagonal": (1, 1)}
    swizzles = ["none", "column XOR row"]
    for line, swizzle, padding in itertools.product(lines, swizzles, [0, 1, 2, 4, 31]):
        report = inspect(read_line, 1, 32, (y, *lines[line], padding, swizzles.index(swizzle)))
        shown = work(page, "banks", line=line, swizzle=swizzle, padding=padding)
        assert shown["passes"] == report.total("shared", "load").wavefronts


def test_occupancy_and_intensity_are_the_recordings(page):
    page.goto("play.html")
    gemm = find_lesson("03")
    for name, tiling in recordings.load(gemm, "tiles").data["data"]["tilings"].items():
        shown = work(page, "tiles", measured=name)
        assert shown["limits"] == tiling["blocks_by_limit"]
        assert shown["occupancy"] == tiling["occupancy_percent"]

    (step,) = (s for s in recordings.load(gemm, "tensor").data["steps"] if s["name"] == "pipeline")
    counts = step["counters"]
    settings = {"rows": 128, "columns": 128, "threads": 128, "stages": 3}
    shown = work(page, "tiles", registers=int(counts["registers"]), **settings)
    assert shown["intensity"] == pytest.approx(counts["flops"] / counts["l2_to_sm_bytes"], 0.01)
    assert shown["occupancy"] == pytest.approx(counts["occupancy_percent"], 0.1)
    assert "TFLOP/s" not in page.locator("#tiles [role=status]").inner_text()  # nobody timed this
