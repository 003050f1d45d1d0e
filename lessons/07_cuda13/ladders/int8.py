"""The int8 ladder: lesson 06's product on the FP8 kernel's loop."""

from dataclasses import replace

from torch import Tensor

from hpclab import TensorMap
from hpclab.course import Ladder, Step, Yardstick, multiprocessors, require_round
from hpclab.course.lessons import find_lesson
from hpclab.runtime import Kernel

from .gemm import KIB

portable = find_lesson("06").load("ladders/w8a8.py")
in_hpclab = portable.sums_in_hpclab


def launch(kernel: Kernel, a: Tensor, b: Tensor, c: Tensor) -> None:
    (m, n), k = c.shape, a.shape[1]
    require_round(128, m, n)
    require_round(128, k)
    maps = [TensorMap(x[None], (1, 128, 128), swizzle=128) for x in (a, b)]
    args = *maps, TensorMap(c[None], (1, 16, 32), swizzle=128), c, m, n, k
    shared = 4 * 48 * KIB + 8 * 2 * 2 * KIB + 64  # the stages, the parcels and the barriers
    kernel(grid=multiprocessors(c.device) // 2 * 2, block=384, args=args, shared_mem=shared)


SUMS = replace(portable.SUMS, description="int8_matmul, to int32, 4096^3", small=(256, 768, 512))
INT8 = Ladder(
    "int8",
    SUMS,
    [
        Step("int8/1_integers.cu", "FP8's loop on integers", launch, ["int8_gemm"]),
        Step("int8/2_backlog.cu", "store half during the next tile", launch, ["int8_gemm"]),
        Step("int8/final.cu", "hpclab.int8_matmul", in_hpclab, target="sm_90"),
    ],
    [Yardstick("gemm-int8", SUMS, in_hpclab, bar=1.60, aim=2.10, target="sm_90")],
)
