"""Where a model's time goes: its kernels, by PyTorch's profiler, and whose and what each is."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from hpclab.course import timing

_NAME_LENGTH = 200  # PyTorch's templates have names of thousands of characters
_LIBRARIES = re.compile(r"nvjet|cublas|cutlass|cudnn|xmma|flash::|fmha|gemv2|gemmk1|sgemm")
_TORCH = re.compile(r"\bat::|at_cuda_detail|softmax_warp_|^Mem(cpy|set)")
# The first that matches. What none does moves or changes elements one by one.
_FAMILIES = {
    "attention": re.compile(r"attention|flash|fmha|sdpa|dot_do_o|convert_dq", re.IGNORECASE),
    "convolution": re.compile(r"conv(?!ert)|fprop|pool|nhwc.*padding", re.IGNORECASE),
    "gemm": re.compile(r"gemm|gemv|matmul|nvjet|cublas|cutlass", re.IGNORECASE),
    "reduction": re.compile(r"norm|bn_fw|reduce|merge_parts|softmax|nll_loss", re.IGNORECASE),
}
FAMILIES = ("gemm", "convolution", "attention", "reduction", "elementwise")


def kernel_times(call: timing.Call) -> list[dict[str, Any]]:
    """Each kernel that `call` launches, how often, and its microseconds in all, longest first.

    A dependent launch starts early and waits, so its time counts from the end of the one before.
    """
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        call()
        torch.cuda.synchronize()
    calls: Counter[str] = Counter()
    times: Any = Counter()
    spans = [
        (event.time_range.start, event.time_range.end, event.name)
        for event in profiler.events()
        if event.device_type == DeviceType.CUDA
    ]
    busy_until = 0.0
    for start, end, name in sorted(spans):
        name = name.removeprefix("void ")[:_NAME_LENGTH]
        calls[name] += 1
        times[name] += max(end - max(start, busy_until), 0)
        busy_until = max(busy_until, end)
    return [
        {"name": name, "calls": calls[name], "us": round(us, 1)} for name, us in times.most_common()
    ]


def short_name(name: str) -> str:
    """Without its template's arguments and its parameters."""
    return re.split("[<(]", name.replace("(anonymous namespace)::", ""))[0]


def maker_of(name: str) -> str:
    """One of "a library" (cuBLAS, cuDNN or FlashAttention), "PyTorch" and "hpclab"."""
    if _LIBRARIES.search(name):
        return "a library"
    return "PyTorch" if _TORCH.search(name) else "hpclab"


def family_of(name: str) -> str:
    return next((family for family, sign in _FAMILIES.items() if sign.search(name)), "elementwise")


def by_family(kernels: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Milliseconds."""
    return {
        family: sum(each["us"] for each in kernels if family_of(each["name"]) == family) / 1e3
        for family in FAMILIES
    }
