"""The W8A8 ladder: int8 weights times int8 activations."""

import torch
from torch import Tensor

import hpclab
from hpclab.course import Ladder, Step, Work, Yardstick, require_round
from hpclab.runtime import Kernel

TILE, STAGES = 128, 3
RING_BYTES = STAGES * 2 * TILE * TILE  # a stage is 128 of k, for a tile's rows and its columns


def grid_of_tiles(a: Tensor, b: Tensor, c: Tensor) -> tuple[int, int]:
    for matrix in a, b, c:
        require_round(TILE, *matrix.shape)
    return len(b) // TILE, len(a) // TILE


def scale(rescale: Kernel, sums: Tensor, *factors_and_c: Tensor) -> None:
    m, n = sums.shape
    rescale(grid=(-(-n // 1024), m), block=256, args=(sums, *factors_and_c, n))


def on_cuda_cores(gemm: Kernel, rescale: Kernel, a: Tensor, b: Tensor, *rest: Tensor) -> None:
    """`rest` are the two scales, the bias and the result."""
    (n, k), sums = b.shape, torch.empty_like(rest[-1], dtype=torch.int32)
    words = a.view(torch.int32), b.view(torch.int32)
    gemm(grid=grid_of_tiles(a, b, sums), block=256, args=(*words, sums, n, k // 4))
    scale(rescale, sums, *rest)


def on_tensor_cores(gemm: Kernel, rescale: Kernel, a: Tensor, b: Tensor, *rest: Tensor) -> None:
    (n, k), sums = b.shape, torch.empty_like(rest[-1], dtype=torch.int32)
    gemm(grid=grid_of_tiles(a, b, sums), block=128, args=(a, b, sums, n, k), shared_mem=RING_BYTES)
    scale(rescale, sums, *rest)


def in_one_kernel(gemm: Kernel, a: Tensor, b: Tensor, *rest: Tensor) -> None:
    grid = grid_of_tiles(a, b, rest[-1])
    gemm(grid=grid, block=128, args=(a, b, *rest, *b.shape), shared_mem=RING_BYTES)


def integers(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Activations [m, k] and weights [n, k]."""
    m, n, k = shape
    return tuple(
        torch.randint(-127, 128, (rows, k), dtype=torch.int8, device=device) for rows in (m, n)
    )


def layer(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    """The same, with a scale for each row of both, and a bias."""
    m, n, _ = shape
    scales = ((1 + torch.rand(size, device=device)) / 1024 for size in [(m, 1), (1, n)])
    return *integers(shape, device), *scales, torch.randn(n, device=device).bfloat16()


def exact_sums(a: Tensor, b: Tensor) -> Tensor:
    return a.double() @ b.double().T


def operations(a: Tensor, b: Tensor, *_: Tensor) -> int:
    return 2 * len(a) * b.numel()


def in_torch(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, bias: Tensor) -> Tensor:
    return (torch._int_mm(a, b.T) * a_scales * b_scales + bias).to(bias.dtype)


def in_hpclab(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, bias: Tensor) -> Tensor:
    return hpclab.int8_matmul(a, b.T, a_scales, b_scales, bias, out_dtype=bias.dtype)


def sums_in_hpclab(a: Tensor, b: Tensor) -> Tensor:
    return hpclab.int8_matmul(a, b.T)


LAYER = Work(
    "int8_matmul with scales and a bias, to bfloat16, 4096^3",
    layer,
    (4096, 4096, 4096),
    (128, 256, 384),
    lambda a, b, a_scales, b_scales, bias: exact_sums(a, b) * a_scales * b_scales + bias,
    ["eager"],
    terms=lambda a, b, a_scales, b_scales, bias: (
        (exact_sums(a, b) * a_scales * b_scales).abs() + bias.abs()
    ),
    flops=operations,
    unit="TOP/s",
    peer=in_torch,
)
SUMS = Work(
    "int8_matmul, to int32, 4096^3, the portable kernel",
    integers,
    LAYER.shape,
    LAYER.small,
    exact_sums,
    ["cublas"],
    flops=operations,
    unit="TOP/s",
    peer=lambda a, b: torch._int_mm(a, b.T),
)
W8A8 = Ladder(
    "w8a8",
    LAYER,
    [
        Step("w8a8/1_dp4a.cu", "four products an instruction", on_cuda_cores, ["gemm", "rescale"]),
        Step("w8a8/2_tensor_cores.cu", "mma.sync on int8", on_tensor_cores, ["gemm", "rescale"]),
        Step("w8a8/3_epilogue.cu", "scale the sums before they leave", in_one_kernel, ["gemm"]),
        Step("w8a8/final.cu", "hpclab.int8_matmul", in_hpclab, target="sm_80"),
    ],
    [Yardstick("gemm-int8-mma", SUMS, sums_in_hpclab, bar=1.00, aim=1.40, target="sm_80")],
)
