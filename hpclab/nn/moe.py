"""A mixture of SwiGLU experts."""

import math

import torch
from torch import Tensor, nn

from hpclab.nn.layers import Linear
from hpclab.ops import checks, elementwise, gemm


class MixtureOfExperts(nn.Module):
    """Sends each token to `k` of `num_experts` feed-forward layers, and adds up their results.

    No token is dropped and nothing is padded, yet the host never waits: a CUDA graph may replay it
    with any routing. The parameters are those of transformers' `MixtralSparseMoeBlock`. For a
    load-balancing loss, take the router's logits with a forward hook on `gate`.

    Args:
        features: Of a token, before and after.
        hidden_features: Inside an expert.
        normalize: As in `hpclab.moe_gate`.
    """

    def __init__(
        self,
        features: int,
        hidden_features: int,
        num_experts: int,
        k: int,
        *,
        normalize: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        sizes = {"features": features, "hidden_features": hidden_features}
        for name, size in (*sizes.items(), ("num_experts", num_experts), ("k", k)):
            if checks.check_integer("MixtureOfExperts", name, size) < 1:
                raise ValueError(f"MixtureOfExperts: `{name}` is {size}, not 1 or more")
        if k > num_experts:
            raise ValueError(f"MixtureOfExperts: `k` is {k}, but there are {num_experts} experts")
        self.k, self.normalize = k, normalize
        self.gate = Linear(features, num_experts, bias=False, device=device, dtype=dtype)
        self.experts = _Experts(num_experts, features, hidden_features, self.gate.weight)

    def forward(self, input: Tensor) -> Tensor:
        logits = self.gate(input)
        tokens = input.reshape(-1, input.shape[-1])
        count = logits.shape[-1]
        weights, chosen = gemm.moe_gate(logits.view(-1, count), self.k, normalize=self.normalize)
        rows, offs, places = gemm.moe_permute(tokens, chosen, count)
        return gemm.moe_unpermute(self.experts(rows, offs), places, weights).view(input.shape)

    def extra_repr(self) -> str:
        return f"k={self.k}, normalize={self.normalize}"


class _Experts(nn.Module):
    def __init__(self, count: int, features: int, hidden_features: int, like: Tensor) -> None:
        super().__init__()
        self.gate_up_proj = nn.Parameter(like.new_empty((count, 2 * hidden_features, features)))
        self.down_proj = nn.Parameter(like.new_empty((count, features, hidden_features)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Each expert's matrices start as those of `torch.nn.Linear` do."""
        for weight in self.gate_up_proj, self.down_proj:
            bound = 1 / math.sqrt(weight.shape[-1])
            nn.init.uniform_(weight, -bound, bound)

    def forward(self, rows: Tensor, offs: Tensor) -> Tensor:
        gate, up = gemm.grouped_mm(rows, self.gate_up_proj.mT, offs).chunk(2, dim=-1)
        return gemm.grouped_mm(elementwise.swiglu(gate, up), self.down_proj.mT, offs)

    def extra_repr(self) -> str:
        count, features, hidden_features = self.down_proj.shape
        return f"{count} x ({features} -> {hidden_features} -> {features})"
