"""A training step of Llama 3.2 1B: transformers' own, compiled, and patched a family at a time."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch._functorch import config as functorch_config

import hpclab
from hpclab.course import Study, Work, Yardstick, measuring, timing
from hpclab.course.checking import WrongResultError
from hpclab.course.lessons import Lesson

from .kernel_times import kernel_times
from .llama import llama

BATCH, TOKENS = 4, 4096
FAMILIES = ("elementwise", "reduction", "gemm", "attention")  # in the order of the lessons
MOST_MEMORY = 0.55  # the bar for the patched step's peak, as a part of the unpatched one's
_MOST_ERROR = 0.05  # between two gradients that were both computed in bfloat16


def model_and_tokens(device: torch.device, **changes: Any) -> tuple[Any, Tensor]:
    model = llama(device, **changes).train()
    return model, torch.randint(model.config.vocab_size, (BATCH, TOKENS), device=device)


def twin_of(model: nn.Module) -> nn.Module:
    """Another model on the same parameters."""
    return copy.deepcopy(model, {id(each): each for each in model.parameters()})


def step(model: nn.Module, tokens: Tensor) -> tuple[Tensor, ...]:
    """The loss, and then its gradients."""
    loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
    return loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))


@functorch_config.patch(force_non_lazy_backward_lowering=True)
def first_step(compiled: Any, tokens: Tensor) -> None:
    """Compiles both passes before the GPU holds any activations, and then tunes their kernels."""
    step(compiled, tokens)


def with_peak(model: nn.Module, tokens: Tensor) -> tuple[tuple[Tensor, ...], float]:
    """A step's results, and the most GiB that it held, with the weights."""
    others = torch.cuda.memory_allocated() - sum(each.nbytes for each in model.parameters())
    torch.cuda.reset_peak_memory_stats()
    results = step(model, tokens)
    return results, round((torch.cuda.max_memory_allocated() - others) / 2**30, 2)


def distance(ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...]) -> float:
    """The relative error of the loss or of the whole gradient, whichever is larger."""
    norm = torch.nn.utils.get_total_norm
    errors = [(a - b).norm(dtype=torch.float32) for a, b in zip(ours, theirs, strict=True)]
    size = norm([each.norm(dtype=torch.float32) for each in theirs[1:]])
    return torch.maximum(errors[0] / theirs[0], norm(errors[1:]) / size).item()


def race(device: torch.device) -> dict[str, Any]:
    eager, tokens = model_and_tokens(device)
    patched = twin_of(eager)
    hpclab.patch(patched)
    models: dict[str, Any] = {"hpclab": patched, "eager": eager, "compile": torch.compile(eager)}

    peaks = {}
    first_step(models["compile"], tokens)
    peaks["compile"] = with_peak(models["compile"], tokens)[1]
    theirs, peaks["eager"] = with_peak(eager, tokens)
    ours, peaks["hpclab"] = with_peak(patched, tokens)
    if not (error := distance(ours, theirs)) < _MOST_ERROR:
        raise WrongResultError(f"the patched Llama's loss or gradient is off by {error:.1%}")
    del ours, theirs

    timers = {
        name: functools.partial(timing.elapsed_us, functools.partial(step, model, tokens))
        for name, model in models.items()
    }
    times = timing.take_turns(timers, patient=False)
    return measuring.row_of(times) | {"peak_gib": peaks, "error": round(error, 4)}


def swap_in(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """The step's time, memory and kernels as it is, and after each family has been patched in."""
    model, tokens = model_and_tokens(device)
    run, stages = functools.partial(step, model, tokens), []
    for family in None, *FAMILIES:
        if family:
            hpclab.patch(model, family)
        peak = with_peak(model, tokens)[1]
        us, kernels = round(timing.elapsed_us(run)), kernel_times(run)
        stages.append({"family": family, "us": us, "peak_gib": peak, "kernels": kernels})
    return stages


def _layer_inputs(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Hidden states, the weights of a norm and of the projections, and the states' gradient."""
    states = *shape, 2048
    shapes = states, (2048,), (2048, 2048), (512, 2048), (8192, 2048), (2048, 8192), (128256, 2048)
    return tuple(torch.empty(each, dtype=torch.bfloat16, device=device) for each in (*shapes, ()))


def _plan(x: Tensor, norm: Tensor, *weights: Tensor) -> Tensor:
    """One call of each operator that the patched step makes, for the fingerprint."""
    query, key, up, down, head = weights
    tokens, table = x.new_empty(x.shape[:2], dtype=torch.int64), x.new_empty(1, x.shape[1], 64)
    x = hpclab.rms_norm(hpclab.add(x, hpclab.embedding(tokens, head)), norm.shape, norm)
    q, k = (hpclab.linear(x, w).unflatten(2, (-1, 64)).transpose(1, 2) for w in (query, key))
    rotated = hpclab.rope(q, table, table), hpclab.rope(k, table, table)
    out = hpclab.scaled_dot_product_attention(*rotated, k, is_causal=True, enable_gqa=True)
    x, _ = hpclab.add_rms_norm(out.transpose(1, 2).flatten(2), x, norm.shape, norm)
    wide = hpclab.linear(x, up)
    return hpclab.linear_cross_entropy(hpclab.linear(hpclab.swiglu(wide, wide), down), head, tokens)


STEP = Work(
    "Llama 3.2 1B, bfloat16, 4x4096 tokens, forward and backward",
    _layer_inputs,
    (BATCH, TOKENS),
    (1, 8),
    _plan,
)

LLAMA_TRAINING = Study(
    "llama_training",
    swap_in,
    ["gemm/final.cu"],
    [Yardstick("llama-train", STEP, _plan, 1.18, 1.45, "train", target="sm_90", race=race)],
)
