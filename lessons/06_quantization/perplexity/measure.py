"""What each scheme of `hpclab.quantize_model` costs a real language model.

    python lessons/06_quantization/perplexity/measure.py

downloads the model, runs for some minutes on a CPU, and writes `smollm2.json` beside this file.

A whole model over thousands of tokens is too much for the emulator. So torch does the arithmetic,
in float32, on weights and inputs that are rounded as the library's kernels round them. A test holds
`Rounded` to `hpclab.nn.QuantizedLinear`: the same weights bit for bit, and the same results.

The text is the start of the Queries in Newton's Opticks (1730), which is in the public domain, as
the Online Distributed Proofreading Team transcribed it, with a paragraph a line.
"""

import copy
import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpclab.nn import QuantizedLinear

FORMAT = 1
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT, RESULT = Path(__file__).with_name("opticks.txt"), Path(__file__).with_name("smollm2.json")
WINDOWS, TOKENS = 8, 512
# The arguments of `quantize_model`.
SCHEMES: dict[str, dict[str, Any]] = {
    "int8": {"scheme": "int8"},
    "w8a8": {"scheme": "w8a8"},
    "fp8": {"scheme": "fp8"},
    "int4": {"scheme": "int4"},
    "int4, zero points": {"scheme": "int4", "symmetric": False},
    "int4, groups of 32": {"scheme": "int4", "group_size": 32},
    "int4, groups of 32, zero points": {"scheme": "int4", "group_size": 32, "symmetric": False},
}
_CODES = {"int4": (-8, 7), "int8": (-128, 127), "w8a8": (-128, 127), "fp8": (-448, 448)}
_LEAST_SCALE = 2.0**-64


def rounded(x: Tensor, scheme: str, group_size: int, symmetric: bool = True) -> Tensor:
    """`x` after it has been quantized, in groups along its rows, and dequantized."""
    lowest, highest = _CODES[scheme]
    groups = functional.pad(x, (0, -x.shape[-1] % group_size)).unflatten(-1, (-1, group_size))
    above, below = (each.amax(-1, keepdim=True).clamp(min=0) for each in (groups, -groups))
    scale = above.maximum(below) / highest if symmetric else (above + below) / (highest - lowest)
    scale = scale.clamp(min=_LEAST_SCALE)
    zero = 0 if symmetric else ((below / scale).round() + lowest).clamp(max=highest)
    if scheme == "fp8":
        steps = (groups / scale).clamp(lowest, highest).to(torch.float8_e4m3fn).float()
    else:
        steps = ((groups / scale).round() + zero).clamp(lowest, highest) - zero
    return (steps * scale).flatten(-2)[..., : x.shape[-1]]


class Rounded(nn.Module):
    """What `QuantizedLinear.from_linear(linear, **options)` computes, in torch."""

    def __init__(self, linear: nn.Linear, **options: Any) -> None:
        super().__init__()
        n, k = linear.weight.shape
        self.layout = layout = QuantizedLinear(k, n, False, "meta", **options)
        self.weight = rounded(linear.weight, layout.scheme, layout.group_size, layout.symmetric)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        if self.layout.scheme in ("w8a8", "fp8"):
            x = rounded(x, self.layout.scheme, x.shape[-1])
        return functional.linear(x, self.weight, self.bias)


def with_rounding(body: nn.Module, options: dict[str, Any]) -> tuple[nn.Module, float]:
    """A copy with its linear layers rounded, and the bits that it would store for each weight."""
    body, bits, weights = copy.deepcopy(body), 0, 0
    for name, layer in list(body.named_modules()):
        if isinstance(layer, nn.Linear):
            body.set_submodule(name, stand_in := Rounded(layer, **options))
            bits += 8 * sum(each.nbytes for each in stand_in.layout.buffers())
            weights += layer.weight.numel()
    return body, bits / weights


def score(head: nn.Module, states: Tensor, exact: Tensor, tokens: Tensor) -> dict[str, float]:
    """How well the last hidden `states` predict each next token, and differ from `exact`."""
    sums = torch.zeros(3, dtype=torch.float64)
    for ours, theirs, window in zip(states, exact, tokens, strict=True):
        q, p = (head(each[:-1]).log_softmax(-1) for each in (ours, theirs))
        sums[0] += functional.nll_loss(q, window[1:])
        sums[1] += functional.kl_div(q, p, reduction="batchmean", log_target=True)
        sums[2] += (q.argmax(-1) == p.argmax(-1)).float().mean()
    loss, divergence, agreement = sums / len(tokens)
    found = {"perplexity": loss.exp(), "kl_divergence": divergence, "same_top_token": agreement}
    return {name: round(value.item(), 4) for name, value in found.items()}


@torch.no_grad()
def measure() -> dict[str, Any]:
    import transformers

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
    text = TEXT.read_text("utf-8")
    tokens = torch.tensor(tokenizer(text).input_ids[: WINDOWS * TOKENS]).view(WINDOWS, TOKENS)

    def states(body: nn.Module) -> Tensor:
        return torch.cat([body(row[None], use_cache=False).last_hidden_state for row in tokens])

    exact = states(model.model)
    rows = [{"name": "unquantized", "bits": 16, **score(model.lm_head, exact, exact, tokens)}]
    for name, options in SCHEMES.items():
        body, bits = with_rounding(model.model, options)
        found = score(model.lm_head, states(body), exact, tokens)
        rows.append({"name": name, "options": options, "bits": round(bits, 2), **found})
        print(rows[-1], flush=True)
    return {
        "format": FORMAT,
        "model": MODEL,
        "revision": model.config._commit_hash,
        "text_sha256": hashlib.sha256(text.encode()).hexdigest(),
        "versions": {"torch": str(torch.__version__), "transformers": transformers.__version__},
        "method": (
            f"{MODEL} on the first {WINDOWS * TOKENS:,} tokens of the Queries in Newton's Opticks, "
            f"in {WINDOWS} separate windows of {TOKENS}. Every linear layer but the head, which is "
            "tied to the embedding, is rounded to the nearest codes as hpclab's kernels round, "
            "with no calibration. Torch does the arithmetic, in float32 on a CPU."
        ),
        "rows": rows,
    }


if __name__ == "__main__":
    RESULT.write_text(json.dumps(measure(), indent=1) + "\n", "utf-8")
