"""The key of the Philox generator, for the operators that draw random numbers."""

import torch
from torch import Tensor


def draw_seed(like: Tensor) -> Tensor:
    """One int64 on `like`'s device, which a kernel reads as a `uint2`.

    It comes from torch's generator, so `torch.manual_seed`, checkpointing and CUDA graphs apply.
    """
    return torch.randint(2**63 - 1, (1,), device=like.device)


def keeping(dropout: float) -> tuple[int, float]:
    """The least random word that keeps an element, and the factor on those that are kept."""
    return min(round(dropout * 2**32), 2**32 - 1), 1 / (1 - dropout) if dropout < 1 else 0.0
