"""Lesson 07's exercises: half a repair and each shortcut fail, and no answer meets a GPU."""

import re

import pytest
import torch

import hpclab
from hpclab.course import grading, lesson
from hpclab.course.exercise import exercises_of, find_exercise
from hpclab.course.exercise_views import solution_path
from hpclab.course.lessons import find_lesson
from tests.course.mistakes import assert_fails

EMPTY = re.escape("empty[stage].wait((lap + 1) % 2);")
SHARING = r"  __shared__ float post;.*// all have read"

# Right, but by way of global memory.
THROUGH_Y = """
  if (threadIdx.x == 0 && first < cols) y[row * cols + first] = squares;
  cluster_sync();
  squares = 0.0f;
  for (int col = 0; col < cols; col += THREADS * HELD) squares += y[row * cols + col];
  cluster_sync();"""
THROUGH_A_VARIABLE = """
  static float posts[64];
  if (threadIdx.x == 0) posts[blockIdx.x] = squares;
  cluster_sync();
  squares = 0.0f;
  for (int rank = 0; rank < BLOCKS; ++rank) squares += posts[row * BLOCKS + rank];"""
WHOLE_ROW = """
  squares = 0.0f;
  for (int col = 0; col < cols; ++col) squares += x[row * cols + col] * x[row * cols + col];"""
IN_MEMORY_ORDER = {
    r"chunk < width / 4; \+\+chunk\) {": "chunk < 8; ++chunk) { int at = chunk ^ row % 8;",
    r"float4 left = .*?;": "if (at >= width / 4) continue; float4 left = box[row][chunk];",
    r"col\)\[chunk\]": "col)[at]",
}
TAP_AS_CORNER = {
    r"corner, tap % 3.*?;": "{corner.x + tap % 3, corner.y + tap / 3, corner.image}, 0, 0);"
}
BOTH_STARTS = r"(start_scores\(scores, shared->q, shared->k\[tile\]\);)(.*?;)"
RESCALE = r"(softmax.rescale\(sums\);)"
WAIT = r"(wgmma_wait\(sums\);\s+)"

# Edits to a solution, the reason that it must fail for, and what the verdict must say.
WRONG = {
    "never flips the parity": ("ring_sums", {r"wait\(lap % 2\)": "wait(0)"}, "race|deadlock",
                               r"(?s)rows = 25.*parity"),
    "does not wait for readers": ("ring_sums", {EMPTY: ""}, "race", "`empty` barrier"),
    "only skips the first lap": ("ring_sums", {EMPTY: "if (lap) empty[stage].wait(0);"},
                                 "race|deadlock", "rows = 57"),
    "ignores the swizzle": ("box_matvec", {r" \^ \(row % 8\)": ""}, "result", r"element \[1\]"),
    "swizzles the vector": ("box_matvec", IN_MEMORY_ORDER, "budget", "no bank conflicts"),
    "reads too soon": ("unit_rows", {r"cluster_sync\(\);  // all have posted": "__syncthreads();"},
                       "race", "cluster barrier"),
    "leaves too soon": ("unit_rows", {r"cluster_sync\(\);  // all have read": ""}, "race", "ended"),
    "goes through its output": ("unit_rows", {SHARING: THROUGH_Y}, "budget", "y is written 2"),
    "goes through a variable": ("unit_rows", {SHARING: THROUGH_A_VARIABLE}, "budget", "no `mapa`"),
    "reads the whole row": ("unit_rows", {SHARING: WHOLE_ROW}, "budget", "x is read"),
    "keeps the last group": ("scaled_tile", {r"=\*/false": "=*/true"}, "result", "k = 1024"),
    "has one scale a row": ("scaled_tile", {r"groups \+ group": "groups"}, "result", "k = 256"),
    "takes a column for a row": ("scaled_tile", {r"a_scales\[row": "a_scales[col % 64"},
                                 "result", "spread = 1"),
    "moves the corner to the tap": ("nine_taps", TAP_AS_CORNER, "out-of-bounds", "is an offset"),
    "stays in the first image": ("nine_taps", {"padding, image}": "padding, 0}"}, "result",
                                 "images = 3"),
    "forgets the stride": ("nine_taps", {r" \* stride": ""}, "result", "stride = 2"),
    "forgets the dilation": ("nine_taps", {r" \* dilation": ""}, "result", "dilation = 3"),
    "starts the scores last": ("late_product", {BOTH_STARTS: r"\2\1"}, "race", "keys = 128"),
    "rescales too soon": ("late_product", {WAIT + RESCALE: r"\2\1"}, "race", "keys = 128"),
    "takes this tile's values": ("late_product", {"tile - 1": "tile"}, "result", "keys = 128"),
    "never rescales": ("late_product", {RESCALE: ""}, "result", "keys = 128"),
    "waits for both": ("late_product", {"wgmma_wait<1>": "wgmma_wait<0>"}, "budget", "running"),
}  # fmt: skip


@pytest.mark.parametrize("mistake", WRONG)
def test_a_wrong_kernel_fails_for_its_reason(mistake, monkeypatch):
    monkeypatch.setattr(grading, "new_seed", lambda: 0)
    name, edits, reason, words = WRONG[mistake]
    exercise = lesson("07").exercise(name)
    code = solution_path(exercise).read_text()
    for old, new in edits.items():
        code, count = re.subn(old, new, code, flags=re.DOTALL)
        assert count
    assert_fails(exercise, code, reason, words)


def test_no_answer_meets_a_gpu():
    assert all(each.emulator_only for each in exercises_of(find_lesson("07")))
    _, exercise = find_exercise("ring_sums")
    module = hpclab.Module(path=solution_path(lesson("07").exercise("ring_sums")))
    with hpclab.runtime.watch() as launches:
        assert grading.grade(exercise, module, torch.device("cuda"))
    assert {launch.args[1].device.type for launch in launches} == {"cpu"}
