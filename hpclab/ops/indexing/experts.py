"""What a mixture of experts needs around `grouped_mm`. The host never learns who chose what."""

from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks, layout
from hpclab.ops.elementwise.arithmetic import CAST
from hpclab.ops.indexing.groups import group, pack_width
from hpclab.ops.indexing.indexed import INDICES
from hpclab.ops.kernels import kernel
from hpclab.ops.layout import NULL, ceil_div
from hpclab.ops.reduction.softmax import softmax
from hpclab.ops.reduction.topk import topk
from hpclab.ops.registry import Operator, public

_SOURCE = "02_reduction/kernels/scatter/experts.cu"
_THREADS = 256
_WARP = 32
_MOST_ROWS = 2**30  # that grouped_mm takes


def _allocate_places(experts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    offs = experts.new_empty(count, dtype=torch.int32)
    return offs, experts.new_empty(experts.shape, dtype=torch.int64)


def _run_places(experts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    groups, rows = group(experts, count, torch.int32), experts.numel()
    places = groups.origins.new_empty(experts.shape)
    kernel(_SOURCE, "invert")(ceil_div(rows, _THREADS), _THREADS, (groups.origins, places, rows))
    return groups.ends, places


def _choices(places: Tensor, weights: Tensor | None, packs: int) -> tuple[Any, ...]:
    """The struct `Choices`."""
    sizes = layout.strides_struct([places.numel()]), layout.shape_struct([places.shape[1], packs])
    return places.contiguous(), NULL if weights is None else weights.contiguous(), *sizes


def _matrix(tensor: Tensor) -> tuple[Any, ...]:
    return tensor, layout.strides_struct(tensor.stride())


def _allocate_spread(tokens: Tensor, places: Tensor, *_: Any) -> Tensor:
    return tokens.new_empty((places.numel(), tokens.shape[1]))


def _run_spread(
    tokens: Tensor,
    places: Tensor,
    weights: Tensor | None = None,
    rows: Tensor | None = None,
    dots: Tensor | None = None,
) -> Tensor:
    out, rows = _allocate_spread(tokens, places), tokens if rows is None else rows
    width = min(pack_width(tokens), pack_width(rows))
    if out.numel():
        choices = _choices(places, weights, tokens.shape[1] // width)
        spread = kernel(_SOURCE, "spread", tokens.dtype, width, dots is not None)
        args = choices, _matrix(tokens), out, _matrix(rows), dots
        spread(ceil_div(len(out) * _WARP, _THREADS), _THREADS, args)
    elif dots is not None:
        dots.zero_()
    return out


def _allocate_combined(rows: Tensor, places: Tensor, weights: Tensor | None) -> Tensor:
    return rows.new_empty((places.shape[0], rows.shape[1]))


def _run_combine(rows: Tensor, places: Tensor, weights: Tensor | None) -> Tensor:
    out, width = _allocate_combined(rows, places, weights), pack_width(rows)
    count = out.numel() // width
    args = _choices(places, weights, rows.shape[1] // width), _matrix(rows), out, count
    kernel(_SOURCE, "combine", rows.dtype, width)(ceil_div(count, _THREADS), _THREADS, args)
    return out


def _allocate_gradients(grad: Tensor, rows: Tensor, places: Tensor, weights: Tensor) -> Any:
    return _allocate_spread(grad, places), weights.new_empty(weights.shape)


def _run_gradients(grad: Tensor, rows: Tensor, places: Tensor, weights: Tensor) -> Any:
    dots = weights.new_empty(weights.shape)
    return _run_spread(grad, places, weights, rows, dots), dots


def _save_places(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _save_combined(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, places, weights = inputs
    ctx.save_for_backward(None if weights is None else rows, places, weights)


def _backward_combined(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    rows, places, weights = ctx.saved_tensors
    if weights is None:
        return SPREAD(grad, places), None, None
    to_rows, to_weights = COMBINE_BACKWARD(grad, rows, places, weights)
    return to_rows, None, to_weights


PLACES = Operator(
    "moe_places(Tensor experts, SymInt count) -> (Tensor, Tensor)", _run_places, _allocate_places
)
SPREAD = Operator(
    "moe_permute(Tensor tokens, Tensor places) -> Tensor",
    _run_spread,
    _allocate_spread,
    lambda ctx, grad: (COMBINE(grad, ctx.saved_tensors[0], None), None),
    _save_places,
)
COMBINE: Operator = Operator(
    "moe_unpermute(Tensor rows, Tensor places, Tensor? weights) -> Tensor",
    _run_combine,
    _allocate_combined,
    _backward_combined,
    _save_combined,
)
COMBINE_BACKWARD = Operator(
    "moe_unpermute_backward(Tensor grad, Tensor rows, Tensor places, Tensor weights)"
    " -> (Tensor, Tensor)",
    _run_gradients,
    _allocate_gradients,
)


def _check_matrices(operator: str, input: Tensor, name: str, choices: Tensor, dtypes: Any) -> None:
    checks.check_tensor(operator, "input", input)
    checks.check_tensor(operator, name, choices, dtypes)
    checks.check_same_device(operator, input=input, **{name: choices})
    if input.dim() != 2:
        raise ValueError(f"{operator}: `input` must be a matrix, not {tuple(input.shape)}")
    if choices.dim() != 2 or choices.shape[1] == 0:
        raise ValueError(
            f"{operator}: `{name}` must be [tokens, k] with k of 1 or more, "
            f"not {tuple(choices.shape)}"
        )


@public
def moe_gate(logits: Tensor, k: int, *, normalize: bool = True) -> tuple[Tensor, Tensor]:
    """Each token's `k` likeliest experts: their probabilities in float32, and their numbers.

    Args:
        logits: [..., experts]. Of equal ones, the lower number comes first.
        normalize: The `k` probabilities are scaled to add up to 1, as in Mixtral.
    """
    checks.check_tensor("moe_gate", "logits", logits)
    k = checks.check_integer("moe_gate", "k", k)
    if logits.dim() == 0 or not 1 <= k <= logits.shape[-1]:
        raise ValueError(
            f"moe_gate: `k` is {k}, not 1 to the last size of `logits`, {tuple(logits.shape)}"
        )
    if normalize:
        values, experts = topk(logits, k)
        return softmax(values, -1, dtype=torch.float32), experts
    values, experts = topk(softmax(logits, -1, dtype=torch.float32), k)
    return values, experts


@public
def moe_permute(input: Tensor, experts: Tensor, num_experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """A copy of each token for each of its experts, sorted by expert and then by token.

    Args:
        input: [tokens, features].
        experts: [tokens, k], in int64 or int32. One outside 0 to `num_experts` - 1 fails an
            assertion on the device.

    Returns:
        The rows, [tokens * k, features]; the `offs` that `grouped_mm` takes, where an expert
        without tokens has an empty group; and the `places` that `moe_unpermute` takes.
    """
    _check_matrices("moe_permute", input, "experts", experts, INDICES)
    if experts.shape[0] != input.shape[0] or experts.numel() > _MOST_ROWS:
        raise ValueError(
            f"moe_permute: `experts` of shape {tuple(experts.shape)} must have a row for each of "
            f"the {input.shape[0]} tokens in `input`, and at most 2^30 elements"
        )
    num_experts = checks.check_integer("moe_permute", "num_experts", num_experts)
    if num_experts < 1:
        raise ValueError(f"moe_permute: `num_experts` is {num_experts}, not 1 or more")
    offs, places = PLACES(experts, num_experts)
    return SPREAD(input, places), offs, places


@public
def moe_unpermute(input: Tensor, places: Tensor, weights: Tensor | None = None) -> Tensor:
    """`out[t] = sum(weights[t, j] * input[places[t, j]] for j in range(k))`, summed in float32.

    Args:
        input: [tokens * k, features]. The result has its dtype.
        places: [tokens, k], from `moe_permute`. The gradient relies on it naming each row once.
        weights: [tokens, k], of any float dtype. With them there is no second derivative.
    """
    _check_matrices("moe_unpermute", input, "places", places, (torch.int64,))
    if places.numel() != input.shape[0]:
        raise ValueError(
            f"moe_unpermute: `places` names {places.numel()} rows, but `input` has {input.shape[0]}"
        )
    if weights is not None:
        checks.check_tensor("moe_unpermute", "weights", weights)
        checks.check_same_device("moe_unpermute", input=input, weights=weights)
        if weights.shape != places.shape:
            raise ValueError(
                f"moe_unpermute: `weights` has shape {tuple(weights.shape)}, "
                f"but `places` has {tuple(places.shape)}"
            )
        weights = weights if weights.dtype == torch.float32 else CAST(weights, dtype=torch.float32)
    return COMBINE(input, places, weights)
