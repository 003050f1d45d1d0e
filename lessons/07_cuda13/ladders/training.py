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
    return round(torch.maximum(errors[0] / theirs[0], norm(errors[1:]) / size).item(), 4)


def race(device: torch.device) -> dict[str, Any]:
    eager, tokens = model_and_tokens(device)
    patched = twin_of(eager)
    hpclab.patch(patched)
    models: dict[str, Any] = {"hpclab": patched, "eager": eager, "compile": torch.compile(eager)}

    first_step(models["compile"], tokens)
    results, peaks = {}, {}
    for name in "eager", "compile", "hpclab":  # the largest first, while nothing else is held
        results[name], peaks[name] = with_peak(models[name], tokens)
    # In bfloat16 torch's two ways differ from each other, and ours may by twice as much.
    errors = {name: distance(results[name], results["eager"]) for name in ("hpclab", "compile")}
    if not errors["hpclab"] <= 2 * errors["compile"]:
        raise WrongResultError(f"the patched Llama's gradient is too far from eager's: {errors}")
    del results

    timers = {
        name: functools.partial(timing.elapsed_us, functools.partial(step, model, tokens))
        for name, model in models.items()
    }
    times = timing.take_turns(timers, patient=False)
    return measuring.row_of(times) | {"peak_gib": peaks, "distance_from_eager": errors}


def swap_in(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """The step's time, memory and kernels as it is, and after each family has been patched in."""
    model, tokens = model_and_tokens(device)
    run, stages = functools.partial(step, model, tokens), []
    for family in None, *FAMILIES:
        if family:
            hpclab.patch(model, family)
        peak = with_peak(model, tokens)[1]
        kernels, us = kernel_times(run), round(timing.elapsed_us(run))
        stages.append({"family": family, "us": us, "peak_gib": peak, "kernels": kernels})
    return stages


def _layer_inputs(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Tokens, the weights of a norm and of the projections, and the loss's gradient."""
    tokens = torch.zeros(shape, dtype=torch.int64, device=device)
    shapes = (2048,), (2048, 2048), (512, 2048), (8192, 2048), (2048, 8192), (128256, 2048)
    weights = [torch.empty(each, dtype=torch.bfloat16, device=device) for each in shapes]
    return tokens, *weights, torch.ones((), device=device)


def _plan(tokens: Tensor, norm: Tensor, *weights: Tensor) -> Tensor:
    """One call of each operator that the patched step makes, for the fingerprint."""
    query, key, up, down, head = weights
    table = head.new_empty(1, tokens.shape[1], 64)
    x = hpclab.rms_norm(hpclab.embedding(tokens, head), norm.shape, norm)
    q, k = (hpclab.linear(x, w).unflatten(2, (-1, 64)).transpose(1, 2) for w in (query, key))
    rotated = hpclab.rope(q, table, table), hpclab.rope(k, table, table)
    out = hpclab.scaled_dot_product_attention(*rotated, k, is_causal=True, enable_gqa=True)
    x, residual = hpclab.add_rms_norm(out.transpose(1, 2).flatten(2), x, norm.shape, norm)
    wide = hpclab.linear(x, up)
    x = hpclab.linear(hpclab.swiglu(wide, wide), down, residual)
    # The mean sums its gradients in the forward pass, which autograd does not launch on meta
    # tensors. "none" launches the same kernels in the backward pass.
    mean, rows = (
        hpclab.linear_cross_entropy(x, head, tokens, reduction=r) for r in ("mean", "none")
    )
    return mean + rows.sum()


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
    ["gemm/final.cu", "gemm/accumulate.cu", "attention/final.cu", "attention_backward/final.cu"],
    [Yardstick("llama-train", STEP, _plan, 1.18, 1.45, "train", target="sm_90", race=race)],
)
