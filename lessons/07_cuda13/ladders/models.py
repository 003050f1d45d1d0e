"""The library's Hopper GEMMs on the shapes of real models: dense layers, and experts."""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import hpclab
from hpclab.course import Study, Work, Yardstick, timing
from hpclab.course.lessons import Lesson
from hpclab.runtime import watch

from .gemm import depth, layer, randn

# Output and input features.
LAYERS = {
    "Llama 3 8B, QKV": (6144, 4096),
    "Llama 3 8B, attention out": (4096, 4096),
    "Llama 3 8B, up": (14336, 4096),
    "Llama 3 8B, down": (4096, 14336),
    "Llama 3.2 1B, up": (8192, 2048),
    "GPT-2, down": (768, 3072),
}
TOKENS = (1, 16, 64, 256, 1024, 4096, 16384)


def transformers(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """`linear` beside cuBLAS, for each layer and number of tokens, and the kernels it chose."""
    rows = []
    for (name, (n, k)), m in itertools.product(LAYERS.items(), TOKENS):
        count = timing.sets_to_rotate(2 * (m + n) * k, device)
        sets = [layer((m, n, k), device) for _ in range(count)]
        with watch() as launches:
            ours = hpclab.linear(*sets[0])
        torch.testing.assert_close(ours, functional.linear(*sets[0]), atol=k / 2048, rtol=0.02)
        times = timing.race({"hpclab": hpclab.linear, "cublas": functional.linear}, sets)
        kernels = [launch.kernel.name for launch in launches]
        shape = {"layer": name, "m": m, "n": n, "k": k, "kernels": kernels}
        rows.append(shape | {f"{who}_us": us for who, us in times.items()})
    return rows


def experts(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Tokens, each expert's weights as a layer holds them, and groups cut at random places."""
    groups, rows, n, k = shape
    cuts = torch.randint(rows, (groups - 1,), generator=torch.Generator().manual_seed(0))
    ends = torch.tensor([*sorted(cuts.tolist()), rows], dtype=torch.int32, device=device)
    return randn(device, rows, k), randn(device, groups, n, k).mT, ends


def group_by_group(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    parts = a.tensor_split(ends[:-1].tolist())
    return torch.cat([part @ weights for part, weights in zip(parts, b, strict=True)])


GROUPED = Work(
    "grouped_mm, bfloat16, 32 uneven groups, 16384 rows, N 4096, K 4096",
    experts,
    (32, 16384, 4096, 4096),
    (3, 200, 136, 72),
    group_by_group,
    ["eager"],
    terms=lambda a, b, ends: group_by_group(a.abs(), b.abs(), ends),
    count=depth,
    flops=lambda a, b, _: 2 * a.numel() * b.shape[2],
    peer=lambda a, b, ends: torch._grouped_mm(a, b, offs=ends),
)

TRANSFORMERS = Study(
    "transformers",
    transformers,
    ["gemm/final.cu"],
    [Yardstick("gemm-grouped", GROUPED, hpclab.grouped_mm, bar=0.95, aim=1.10, target="sm_90")],
)
