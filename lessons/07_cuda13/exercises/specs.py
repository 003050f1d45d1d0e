"""How lesson 07's exercises are launched and judged."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from hpclab import TensorMap
from hpclab.course import budgets, ceil_div
from hpclab.course.exercise import Exercise, Size, shapes
from hpclab.runtime import Kernel

# The emulator tries one order of the warps. In another, a wrong wait could hang a GPU.
HopperExercise = functools.partial(Exercise, target="sm_90", emulator_only=True)

MAP = "const __grid_constant__ TensorMap"


def matrix(rows: int, cols: int) -> tuple[Tensor]:
    return (torch.randn(rows, cols),)


def a_block_a_strip(kernel: Kernel, x: Tensor, sums: Tensor) -> None:
    rows, cols = x.shape
    kernel(grid=ceil_div(cols, 64), block=96, args=(TensorMap(x, (8, 64)), sums, rows, cols))


RING_SUMS = HopperExercise(
    name="ring_sums",
    title="mend two wrong barrier phases in a pipeline",
    parameters=f"{MAP} x, float* sums, int rows, int cols",
    inputs=matrix,
    reference=lambda x: x.sum(dim=0),
    terms=lambda x: x.abs().sum(dim=0),
    launch=a_block_a_strip,
    sizes=shapes((1, 4), (9, 4), (24, 64), (25, 68), (57, 132)),
    budget_sizes=shapes((130, 128)),
    budgets=[budgets.read_once("x"), budgets.barriers(1)],
    hints=[
        "`wait(parity)` returns once the phase of that parity has ended. On the first lap, who "
        "could have ended a phase of `empty`?",
        "Each lap of the ring takes a stage's two barriers through one phase. The consumers need "
        "this lap's phase of `full`, and the producer needs the last lap's phase of `empty`.",
        "A new barrier counts phase -1 as ended, so `wait(1)` passes it. Let the producer wait for "
        "`(lap + 1) % 2`, and the consumers for `lap % 2`.",
    ],
)


def a_thread_a_row(kernel: Kernel, a: Tensor, x: Tensor, y: Tensor) -> None:
    rows, cols = a.shape
    swizzled = TensorMap(a, (64, 32), swizzle=128)
    kernel(grid=ceil_div(rows, 64), block=64, args=(swizzled, x, y, rows, cols))


BOX_MATVEC = HopperExercise(
    name="box_matvec",
    title="find two bugs in the use of a swizzled box",
    parameters=f"{MAP} a, const float* x, float* y, int rows, int cols",
    inputs=lambda rows, cols: (torch.randn(rows, cols), torch.randn(cols)),
    reference=torch.mv,
    terms=lambda a, x: a.abs() @ x.abs(),
    launch=a_thread_a_row,
    sizes=shapes((1, 4), (2, 4), (9, 32), (64, 36), (65, 100)),
    budget_sizes=shapes((128, 160)),
    budgets=[budgets.read_once("a"), budgets.no_bank_conflicts()],
    hints=[
        "What does TMA write for the part of a box that lies outside the matrix, and does the "
        "barrier count it?",
        "Row 0 comes out right and row 1 does not. Where in shared memory does the map's swizzle "
        "put row 1's first 16 bytes?",
        "Expect `sizeof(box)`. Chunk `c` of row `r` lies at `c ^ (r % 8)`. Apply that to the box "
        "and not to x, or all threads read the same four banks.",
    ],
)


def a_cluster_a_row(kernel: Kernel, x: Tensor, y: Tensor) -> None:
    rows, cols = x.shape
    kernel(grid=4 * rows, block=64, args=(x, y, cols))


UNIT_ROWS = HopperExercise(
    name="unit_rows",
    title="complete a reduction over a cluster",
    parameters="const float* x, float* y, int cols",
    inputs=matrix,
    reference=lambda x: F.normalize(x, dim=1),
    terms=lambda x: F.normalize(x, dim=1).abs(),
    launch=a_cluster_a_row,
    sizes=shapes((1, 1), (2, 3), (2, 513), (3, 1025), (2, 1537)),
    budget_sizes=shapes((3, 2048)),
    budgets=[
        budgets.read_once("x"),
        budgets.written_once("y"),
        budgets.no_atomics(),
        budgets.uses("mapa", "distributed shared memory"),
    ],
    hints=[
        "Let one thread of each block put the block's sum in shared memory. "
        "`in_block(&variable, rank)` points to that variable in another block of the cluster.",
        "`__syncthreads()` says nothing about other blocks. Pass `cluster_sync()` between the "
        "write and the reads, with every thread, even in a block that holds no column.",
        "A block's shared memory goes when the block ends. Pass a second `cluster_sync()` after "
        "the reads.",
    ],
)


def quantized(m: int, n: int, k: int, spread: float) -> tuple[Tensor, ...]:
    """Whole numbers up to 11: the Tensor Core's 14 bits hold any sum of 128 products exactly."""
    a, b = (torch.randint(12, (rows, k)).to(torch.float8_e4m3fn) for rows in (m, n))
    return a, b, *(1 + spread * torch.rand(rows, k // 128) for rows in (m, n))


def scaled_product(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    def restored(values: Tensor, scales: Tensor) -> Tensor:
        return values.to(scales.dtype) * scales.repeat_interleave(128, dim=1)

    return restored(a, a_scales) @ restored(b, b_scales).T


def a_warpgroup_a_tile(kernel: Kernel, a: Tensor, b: Tensor, *others: Tensor) -> None:
    (m, k), n = a.shape, len(b)
    maps = (TensorMap(each, (64, 128), swizzle=128) for each in (a, b))
    kernel(grid=(n // 64, m // 64), block=128, args=(*maps, *others, n, k))


def products(*each: tuple[int, int, int], spread: float) -> list[Size]:
    return [{"m": m, "n": n, "k": k, "spread": spread} for m, n, k in each]


SCALED_TILE = HopperExercise(
    name="scaled_tile",
    title="promote the sums of an FP8 product, and scale them by groups",
    parameters=(
        f"{MAP} a, {MAP} b, const float* a_scales, const float* b_scales, float* c, int n, int k"
    ),
    inputs=quantized,
    reference=scaled_product,
    terms=scaled_product,
    launch=a_warpgroup_a_tile,
    sizes=[
        *products((64, 64, 128), (64, 64, 1024), spread=0),
        *products((64, 128, 128), (128, 64, 256), spread=1),
    ],
    budget_sizes=products((64, 64, 384), spread=1),
    budgets=[budgets.uses("wgmma.mma_async", "wgmma"), budgets.no_memory("local")],
    hints=[
        "With `spread = 0` every scale is 1, and the sums are still too small. In FP8 the Tensor "
        "Core's accumulator keeps about 14 bits, and cuts off the rest.",
        "Give `wgmma` a second `WarpgroupSums`, and pass `keep = false` so that it starts each "
        "group from zero. After `wgmma_wait`, add it to `sums` yourself.",
        "Apply the group's scales in that addition. Sum `i` of a thread lies in row `sums.row(i)` "
        "and column `sums.column(i)` of the tile.",
    ],
)


def images_and_filter(
    images: int, height: int, width: int, stride: int, padding: int, dilation: int
) -> tuple[Tensor, Tensor, int, int, int]:
    return torch.randn(images, height, width, 4), torch.randn(3, 3, 4), stride, padding, dilation


def one_filter(x: Tensor, w: Tensor, *window: int) -> Tensor:
    return F.conv2d(x.permute(0, 3, 1, 2), w.permute(2, 0, 1)[None], None, *window)[:, 0]


def a_run_of_windows(
    kernel: Kernel, x: Tensor, w: Tensor, stride: int, padding: int, dilation: int, y: Tensor
) -> None:
    lower, upper = (-padding,) * 2, (padding - 2 * dilation,) * 2
    windows = TensorMap.im2col(x, (32, 4), lower=lower, upper=upper, stride=(stride, stride))
    args = windows, w, stride, padding, dilation, y, y.numel(), *y.shape[1:]
    kernel(grid=ceil_div(y.numel(), 32), block=32, args=args)


def layers(*each: tuple[int, ...]) -> list[Size]:
    names = "images", "height", "width", "stride", "padding", "dilation"
    return [dict(zip(names, sizes, strict=True)) for sizes in each]


NINE_TAPS = HopperExercise(
    name="nine_taps",
    title="ask TMA for the windows of a strided, dilated convolution",
    parameters=(
        f"{MAP} x, const float* w, int stride, int padding, int dilation, "
        "float* y, int pixels, int rows, int cols"
    ),
    inputs=images_and_filter,
    reference=one_filter,
    terms=lambda x, w, *window: one_filter(x.abs(), w.abs(), *window),
    launch=a_run_of_windows,
    sizes=layers(
        (1, 3, 3, 1, 0, 1),
        (1, 7, 6, 1, 1, 1),
        (3, 4, 5, 1, 1, 1),
        (4, 9, 12, 2, 1, 1),
        (2, 11, 8, 1, 2, 3),
        (5, 13, 14, 3, 4, 2),
    ),
    budget_sizes=layers((2, 16, 16, 2, 1, 1)),
    budgets=[budgets.uses("cp.async.bulk.tensor", "TMA"), budgets.barriers(1)],
    hints=[
        "Split `first` into an image, a row and a column of the output. TMA finds the 31 windows "
        "after that one by itself, even in the next image.",
        "A `Window` is a place in the input: the top left pixel, which may lie in the padding. It "
        "is the same for all nine copies.",
        "The corner is `output * stride - padding` each way, with x first. The tap in row r and "
        "column s has the offsets `s * dilation` and `r * dilation`.",
    ],
)


def rising_scores(keys: int, slope: float) -> tuple[Tensor, ...]:
    """Scores gain `slope` with each key."""
    q, k = torch.randn(64, 64) / 8, torch.randn(keys, 64)
    q[:, 0], k[:, 0] = 1, slope * torch.arange(keys)
    return q.half(), k.half(), torch.randn(keys, 64).half()


def attended(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (q, k, v))
    return (q @ k.T).softmax(1) @ v


def one_warpgroup(kernel: Kernel, q: Tensor, k: Tensor, v: Tensor, out: Tensor) -> None:
    maps = (TensorMap(each, (64, 64), swizzle=128) for each in (q, k, v))
    kernel(grid=1, block=128, args=(*maps, out, len(k) // 64), shared_mem=9 * 64 * 128)


def never_overlaps(run: budgets.Run) -> str | None:
    waits = "wgmma.wait_group.sync.aligned 1;" in run.launch.kernel.ptx()
    return None if waits else "The compiled kernel has no `wgmma_wait<1>`."


LATE_PRODUCT = HopperExercise(
    name="late_product",
    title="find three bugs in a softmax that overlaps a product",
    parameters=f"{MAP} q, {MAP} k, {MAP} v, float* out, int tiles",
    inputs=rising_scores,
    reference=attended,
    terms=lambda q, k, v: 2**12 * attended(q, k, v.abs()),  # weights lose 12 bits more in float16
    launch=one_warpgroup,
    sizes=[{"keys": 64, "slope": 0}, {"keys": 128, "slope": 0}],
    budget_sizes=[{"keys": 256, "slope": 0.02}],
    budgets=[
        budgets.Budget("a wait leaves one batch running", never_overlaps),
        budgets.no_memory("local"),
    ],
    hints=[
        "`wgmma_wait<1>` waits for all batches but the newest. Which of the two does the softmax "
        "need?",
        "Until its wait, a product owns the sums that it adds to. And which tile's weights are in "
        "the registers when it starts?",
        "Start the scores first, multiply by `v[tile - 1]`, and rescale after `wgmma_wait(sums)`.",
    ],
)

EXERCISES = [RING_SUMS, BOX_MATVEC, UNIT_ROWS, SCALED_TILE, LATE_PRODUCT, NINE_TAPS]
