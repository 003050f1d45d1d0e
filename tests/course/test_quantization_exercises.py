"""Half-done repairs and shortcuts in lesson 06's exercises fail, each for its own reason."""

import itertools

import pytest

from hpclab.course import grading, lesson
from tests.course.mistakes import assert_fails, spoilt

FLOOR = "fmaxf(largest / 7, LEAST_SCALE)"
LEAST = "-warp_reduce(-value, Max{})"
CODE = "__float2int_rn(value / scale) + zero"
JOINED = "int sum = warp_reduce(products - *zero * weights, Add{});"
IN_FLOATS = (
    "float sum = warp_reduce(1.0f * products, Add{}) - 1.0f * *zero * warp_reduce(weights, Add{});"
)
WORD_OF_X = "*reinterpret_cast<const int*>(x + col)"
BYTES_OF_X = (
    "(x[col] & 255) | (x[col + 1] & 255) << 8 | (x[col + 2] & 255) << 16 | x[col + 3] << 24"
)

# An edit to a solution, the reason that it must fail for, and what the verdict must say.
WRONG = {
    "tests for zero": (
        "zero_scale", FLOOR, "largest ? largest / 7 : LEAST_SCALE", "result", "small = 1e-40",
    ),
    "adds to every scale": (
        "zero_scale", FLOOR, "largest / 7 + LEAST_SCALE", "result", "small = 1e-17",
    ),
    "floors the magnitude": (
        "zero_scale", FLOOR, "fmaxf(largest, LEAST_SCALE) / 7", "result", "small = 0",
    ),
    "packs from the top": ("pack_int4", "4 * i", "4 * (7 - i)", "result", "n = 8\\."),
    "keeps two's complement": ("pack_int4", "7) + 8", "7) & 15", "result", "n = 8\\."),
    "does not clamp": ("pack_int4", "min(max(code, -8), 7)", "code", "result", "reach = 127"),
    "fills with zero bits": ("pack_int4", "i] : 0", "i] : -8", "result", "n = 1\\."),
    "reads past the end": (
        "pack_int4", "8 * word + i < n ?", "true ?", "out-of-bounds", "n = 1\\.",
    ),
    "has no guard": ("pack_int4", "if (8 * word >= n) return;", "", "out-of-bounds", "n = 8\\."),
    "leaves zero out of the range": (
        "zero_points", f"fminf({LEAST}, 0.0f)", LEAST, "result", "mean = 10",
    ),
    "adds the zero point first": (
        "zero_points", CODE, "__float2int_rn(value / scale + zero)", "result", "ties = 1",
    ),
    "rounds ties away": (
        "zero_points", CODE, "int(roundf(value / scale)) + zero", "result", "ties = 1",
    ),
    "wraps at 256": ("zero_points", "zero, 255)", "zero, 256)", "result", "ties = 1"),
    "forgets the zero point": ("int8_gemv", " - *zero * weights", "", "result", "zero = -100"),
    "joins the sums as floats": ("int8_gemv", JOINED, IN_FLOATS, "result", "spread = 1"),
    "loads x by the byte": ("int8_gemv", WORD_OF_X, BYTES_OF_X, "budget", "warps make"),
}  # fmt: skip


@pytest.mark.parametrize("mistake", WRONG)
def test_a_wrong_kernel_fails_for_its_reason(mistake, monkeypatch):
    monkeypatch.setattr(grading, "new_seed", itertools.count().__next__)
    name, old, new, reason, words = WRONG[mistake]
    exercise = lesson("06").exercise(name)
    assert_fails(exercise, spoilt(exercise, {old: new}), reason, words)
