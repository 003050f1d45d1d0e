"""How lesson 06's exercises are launched and judged."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hpclab.course import budgets, ceil_div
from hpclab.course.budgets import Budget, Run
from hpclab.course.exercise import Exercise, lengths, shapes
from hpclab.runtime import Kernel

LEAST_SCALE = 2.0**-64


def rows_with_a_small_one(rows: int, cols: int, small: float = 1.0) -> tuple[Tensor]:
    """No value is near a tie, so a product with the inverse rounds as a division does."""
    x = torch.randint(-6, 7, (rows, cols)) + 0.8 * (torch.rand(rows, cols) - 0.5)
    x[range(rows), torch.randint(cols, (rows,))] = 14.0 * torch.randint(2, (rows,)) - 7
    x *= 0.1 + torch.rand(rows, 1)
    x[-1] *= small
    return (x,)


def rounded_and_restored(x: Tensor) -> tuple[Tensor, Tensor]:
    scales = (x.abs().amax(1, keepdim=True) / 7).clamp(min=LEAST_SCALE)
    return (x / scales).round() * scales, scales[:, 0]


def a_warp_a_row(kernel: Kernel, matrix: Tensor, *others: Tensor) -> None:
    kernel(grid=len(matrix), block=32, args=(matrix, *others, matrix.shape[1]))


ZERO_SCALE = Exercise(
    name="zero_scale",
    title="survive a row of zeros",
    parameters="const float* x, float* y, float* scales, int cols",
    inputs=rows_with_a_small_one,
    reference=rounded_and_restored,
    launch=a_warp_a_row,
    sizes=[
        *shapes((1, 1), (3, 33)),
        *shapes((3, 40), small=0),
        *shapes((3, 40), small=1e-40),
        *shapes((3, 40), small=1e-17),
    ],
    budget_sizes=shapes((20, 256), small=0),
    budgets=[budgets.coalesced("load"), budgets.written_once("y")],
    hints=[
        "Follow a row of zeros through the kernel. What is `inverse`, and what is 0 times that?",
        "A test for `largest == 0` leaves a row whose largest value is 1e-40. What is its inverse?",
        "One `fmaxf` is all that it takes.",
    ],
)


def unclamped_codes(n: int, reach: int = 7) -> tuple[Tensor]:
    return (torch.randint(-reach - 1, reach + 1, (n,), dtype=torch.int8),)


def packed(codes: Tensor) -> Tensor:
    nibbles = (F.pad(codes, (0, -len(codes) % 8)).clamp(-8, 7) + 8).to(torch.uint8)
    return (nibbles[0::2] | nibbles[1::2] << 4).view(torch.int32)


def a_thread_a_word(kernel: Kernel, codes: Tensor, words: Tensor) -> None:
    kernel(grid=ceil_div(len(words), 128), block=128, args=(codes, words, len(codes)))


PACK_INT4 = Exercise(
    name="pack_int4",
    title="eight codes to a word",
    parameters="const signed char* codes, int* words, int n",
    inputs=unclamped_codes,
    reference=packed,
    launch=a_thread_a_word,
    sizes=[*lengths(8, 64, 1, 13, 1031), {"n": 64, "reach": 127}],
    budget_sizes=[{"n": 4099, "reach": 10}],
    budgets=[budgets.read_once("codes"), budgets.written_once("words"), budgets.no_atomics()],
    hints=[
        "Build the word in a register, and store it once. Code `i` belongs `4 * i` bits up.",
        "Clamp before you add 8. A value outside 0 to 15 spills into the next code's bits.",
        "Two guards are needed: a thread may have no word, and a word may have under eight codes.",
    ],
)


def lopsided_groups(groups: int, mean: float = 0.0, ties: int = 0) -> tuple[Tensor]:
    """With `ties` the scale is 1, and the values lie halfway between two codes."""
    if not ties:
        return (torch.randn(groups, 32) + mean,)
    x = torch.randint(255, (groups, 32)).float()
    turn = torch.arange(groups)[:, None]
    x += turn % 2 / 2  # in every second group the ends are whole, so the zero point can be odd
    x[:, 3], x[:, 20] = 0, 255
    return (x - (0.5 + turn / 2 + 2 * torch.randint(100, ())),)


def with_zero_points(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The codes are defined by float32's rounding, whatever the type of `x`."""
    single = x.float()
    low, high = single.amin(1, keepdim=True).clamp(max=0), single.amax(1, keepdim=True).clamp(min=0)
    scales = ((high - low).double() / 255).float()
    zeros = (-low / scales).round()
    codes = ((single / scales).round() + zeros).clamp(max=255)
    return codes.to(torch.uint8), scales[:, 0].to(x.dtype), zeros[:, 0].to(torch.uint8)


def a_warp_a_group(kernel: Kernel, *tensors: Tensor) -> None:
    kernel(grid=len(tensors[0]), block=32, args=tensors)


ZERO_POINTS = Exercise(
    name="zero_points",
    title="use all 256 codes",
    parameters="const float* x, unsigned char* codes, float* scales, unsigned char* zeros",
    inputs=lopsided_groups,
    reference=with_zero_points,
    launch=a_warp_a_group,
    sizes=[
        {"groups": 1},
        {"groups": 3, "mean": 10},
        {"groups": 3, "mean": -10},
        {"groups": 4, "ties": 1},
    ],
    budget_sizes=[{"groups": 40, "mean": 1}],
    budgets=[budgets.read_once("x"), budgets.no_memory("shared")],
    hints=[
        "The least value is minus the greatest of `-value`. Take in 0 with `fminf` and `fmaxf`.",
        "`__float2int_rn` rounds ties to even. A cast cuts the fraction off, and `roundf` sends "
        "ties away from zero.",
        "With values from -1.5 to 253.5 the scale is 1. What are the zero point and the last code?",
    ],
)


def int8_layer(rows: int, cols: int, zero: int = 0, spread: int = 255) -> tuple[Tensor, ...]:
    """x stays within `spread` of its zero point. A narrow one meets large weights of one sign."""
    w = torch.randint(-128 if spread == 255 else 100, 128, (rows, cols), dtype=torch.int8)
    x = torch.randint(max(zero - spread, -128), min(zero + spread, 127) + 1, (cols,))
    return w, 0.5 + torch.rand(rows), x.to(torch.int8), torch.tensor([zero], dtype=torch.int32)


def scaled_product(w: Tensor, scales: Tensor, x: Tensor, zero: Tensor) -> Tensor:
    return scales * (w.long() * (x.long() - zero)).sum(1)


def loads_by_the_byte(run: Run) -> str | None:
    """Four bytes a lane make one request for each 128 columns of w, and one for those of x."""
    rows, cols = run.launch.args[0].shape
    requests, allowed = run.total("global", "load").requests, rows * (3 * ceil_div(cols, 128) + 8)
    if requests > allowed:
        return f"The warps make {requests:,} loads, and may make {allowed:,}."
    return None


INT8_GEMV = Exercise(
    name="int8_gemv",
    title="four products an instruction",
    parameters="const signed char* w, const float* scales, const signed char* x, const int* zero, "
    "float* y, int cols",
    inputs=int8_layer,
    reference=scaled_product,
    launch=a_warp_a_row,
    sizes=[
        *shapes((1, 4), (3, 132)),
        *shapes((3, 132), zero=-100),
        *shapes((3, 8192), zero=121, spread=1),
    ],
    budget_sizes=shapes((8, 2048), zero=37),
    budgets=[
        budgets.uses("dp4a", "dp4a"),
        budgets.read_once("w"),
        Budget("four bytes a lane in the loads of w and x", loads_by_the_byte),
    ],
    hints=[
        "Read four bytes as one: `*reinterpret_cast<const int*>(w + col)`, with `col` a multiple "
        "of 4.",
        "Multiply out the bracket. One term is `w @ x`. What is the other?",
        "`__dp4a(four, 0x01010101, sum)` adds up four weights. Join the two sums as integers.",
    ],
)

EXERCISES = [ZERO_SCALE, PACK_INT4, ZERO_POINTS, INT8_GEMV]
