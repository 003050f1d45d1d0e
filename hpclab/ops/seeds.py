"""The key of the Philox generator, for the operators that draw random numbers."""

import torch
from torch import Tensor


def draw_seed(like: Tensor) -> Tensor:
    """One int64 on `like`'s device, which a kernel reads as a `uint2`.

    It comes from torch's generator, so `torch.manual_seed`, checkpointing and CUDA graphs apply.
    """
    return torch.randint(2**63 - 1, (1,), device=like.device)
