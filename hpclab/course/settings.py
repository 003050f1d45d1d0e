"""What a step asks of a GPU, and the settings that it is checked and timed under."""

import contextlib
from collections.abc import Iterator

import torch

from hpclab.runtime import target, target_of

HOPPER = "sm_90a"


def demand_of(name: str | None) -> str | None:
    """What it takes to run under the target `name`. Hopper's kernels run on nothing newer."""
    return HOPPER if name == "sm_90" else name


def meets(device: torch.device, need: str | None) -> bool:
    """Whether the device's target has `need`: "sm_80" is that or newer, "sm_90a" that alone."""
    if need is None:
        return True
    have = target_of(device)
    if need.endswith("a"):
        return need == f"{have.name}a" and not have.imitated
    return have.version >= int(need.removeprefix("sm_"))


def in_words(need: str) -> str:
    return f"a Hopper GPU ({need})" if need == HOPPER else f"a GPU of {need} or newer"


def under(name: str | None) -> contextlib.AbstractContextManager[None]:
    """`hpclab.target(name)`, or no change for None."""
    return contextlib.nullcontext() if name is None else target(name)


def portable(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Have a Hopper GPU run the kernels that the others get, and not lesson 07's."""
    return under("sm_80" if target_of(device).hopper else None)


@contextlib.contextmanager
def with_cudnn_search() -> Iterator[None]:
    """Let cuDNN time its algorithms for each new shape of a convolution, and keep the fastest."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """Make torch's float32 matrix products and convolutions exact, and with them hpclab's."""
    with _exact_products(), _exact_convolutions():
        yield


@contextlib.contextmanager
def _exact_convolutions() -> Iterator[None]:
    backends = torch.backends.cudnn.conv, torch.backends.cudnn.rnn  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    if before[0] != "tf32":
        yield
        return
    torch.backends.cudnn.allow_tf32 = False  # sets both, which torch wants to agree
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = True
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


@contextlib.contextmanager
def _exact_products() -> Iterator[None]:
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    if before[0] != "tf32":
        yield
        return
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:  # only the newer setting was used, so the older one has its default
        older = "highest"
    torch.set_float32_matmul_precision("highest")  # sets both, which torch wants to agree
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
