"""Put quantized layers in the place of a model's linear ones."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from torch import nn

from hpclab.nn import layers
from hpclab.nn.changes import Changes, check_model, skipped
from hpclab.nn.drop_in import is_plain, objection
from hpclab.nn.quantized import QuantizedLinear

_LINEARS = nn.Linear, layers.Linear


def quantize_model(
    model: nn.Module,
    scheme: str = "int4",
    *,
    group_size: int | None = None,
    symmetric: bool = True,
    skip: str | Iterable[str] = (),
    untie: bool = False,
) -> Changes:
    """Make this model's linear layers `hpclab.nn.QuantizedLinear`, and say which are.

    The model drops their float weights, so this cannot be undone. It may come before or after
    `patch`.

    Args:
        scheme: "int4", "int8", "w8a8" or "fp8". It, `group_size` and `symmetric` are those of
            `QuantizedLinear`.
        skip: Modules to leave, with all that they contain, by name. `*` matches anything.
        untie: Also quantize a layer that shares its weight, as a language model's head often does
            with its embedding. That adds a copy, so it takes more memory, but less time.
    """
    check_model("quantize_model", model)
    if isinstance(model, nn.Linear):
        raise TypeError("quantize_model: a lone Linear goes through `QuantizedLinear.from_linear`")
    options: dict[str, Any] = {"scheme": scheme, "group_size": group_size, "symmetric": symmetric}
    QuantizedLinear(2**30, 1, device="meta", **options)  # raises for options that suit no layer
    unwanted = skipped("quantize_model", model, skip)
    owners = Counter(id(p) for module in model.modules() for p in module.parameters(recurse=False))
    encoders = [each for each in model.modules() if isinstance(each, nn.TransformerEncoderLayer)]

    def reason_to_leave(layer: nn.Linear) -> str | None:
        if layer in unwanted:
            return "it is in `skip`"
        if type(layer) not in _LINEARS:
            return "it is of a subclass of Linear, which may compute something else"
        if owners[id(layer.weight)] > 1 and not untie:
            return "it shares its weight, and `untie` is not set"
        if any(layer in encoder.children() for encoder in encoders):
            return "a TransformerEncoderLayer reads its weight without calling it"
        return objection(layer) or (None if is_plain(layer, *_LINEARS) else "it has hooks")

    changes, quantized = Changes(), {}
    for name, layer in model.named_modules():
        if not isinstance(layer, nn.Linear):
            continue
        if not (reason := reason_to_leave(layer)):
            try:
                quantized[layer] = QuantizedLinear.from_linear(layer, **options)
                changes.replaced[name] = f"{type(layer).__name__}, as {scheme}"
            except ValueError as error:
                reason = str(error).removeprefix("QuantizedLinear: ")
        if reason:
            changes.left[name] = f"{type(layer).__name__}: {reason}"
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if layer in quantized:
            model.set_submodule(name, quantized[layer])
    return changes
