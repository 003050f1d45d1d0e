"""Move one model onto the library's kernels, and back."""

import importlib
import sys
from collections.abc import Iterable
from types import ModuleType

from torch import nn

from hpclab.nn import activations, layers
from hpclab.nn.changes import Changes, check_model, skipped
from hpclab.nn.drop_in import DropIn, objection, original_of
from hpclab.nn.quantized import QuantizedLinear

FAMILIES = ("elementwise", "reduction", "gemm", "convolution", "attention")
_NO_ARITHMETIC = (nn.Identity, nn.Flatten, nn.Unflatten, nn.Sequential, nn.ModuleList)
_DECODERS = ("transformers.models.llama.", "transformers.models.qwen2.")


def patch(
    model: nn.Module,
    families: str | Iterable[str] = FAMILIES,
    *,
    skip: str | Iterable[str] = (),
) -> Changes:
    """Make this model's layers run on the library's kernels, and say which do.

    Each layer stays the same object, with the same parameters and hooks, so `state_dict` and an
    optimizer are not affected. No other model changes. It knows the layers of `hpclab.nn`, and
    transformers' Llama and Qwen2. When one of those is training and is given labels it returns no
    logits, because its loss never holds them all. `skip="lm_head"` keeps them.

    Args:
        families: The families of operators to bring in. A later call may add others.
        skip: Modules to leave, with all that they contain, by name. `*` matches anything.
    """
    check_model("patch", model)
    families = [families] if isinstance(families, str) else list(families)
    for family in families:
        if family not in FAMILIES:
            raise ValueError(f"patch: `families` has {family!r}: choose from {', '.join(FAMILIES)}")
    unwanted, decoders = skipped("patch", model, skip), _decoders_for(model)
    drop_ins = _drop_ins(decoders)

    def reason_to_leave(module: nn.Module) -> str | None:
        drop_in = drop_ins.get(type(module))
        if drop_in is None:
            return _why_unknown(module, drop_ins)
        if module in unwanted:
            return "it is in `skip`"
        if drop_in._family not in families:
            return f"`families` lacks {drop_in._family}"
        return objection(module) or drop_in._objection(module)

    reasons = {module: reason_to_leave(module) for module in model.modules()}
    for group in decoders.attention_groups(model) if decoders else ():
        if any(reasons[layer] for layer in group):
            shared = "it shares its choice of attention with a layer that is left"
            reasons |= {layer: reasons[layer] or shared for layer in group}

    changes = Changes()
    for name, module in model.named_modules():
        kind = type(module).__name__
        if reasons[module]:
            changes.left[name] = f"{kind}: {reasons[module]}"
        elif drop_in := drop_ins.get(type(module)):
            module.__class__ = drop_in
            changes.replaced[name] = f"{kind}, on {drop_in._family}"
    if decoders:
        decoders.choose_attention(model)
    return changes


def unpatch(model: nn.Module) -> Changes:
    """Give a patched model, or a copy of one, its own layers back."""
    check_model("unpatch", model)
    decoders = _decoders_for(model)
    originals: dict[type, type] = {new: old for old, new in _drop_ins(decoders).items()}
    changes = Changes()
    for name, module in model.named_modules():
        kind = type(module).__name__
        if original := originals.get(type(module)):
            module.__class__ = original
            changes.replaced[name] = f"{kind}, on {original.__module__.partition('.')[0]}"
        elif isinstance(module, DropIn):
            changes.left[name] = f"{kind}: it is of a subclass of hpclab's"
        elif isinstance(module, QuantizedLinear):
            changes.left[name] = f"{kind}: its float weights are gone"
    if decoders:
        decoders.choose_attention(model)
    return changes


def _decoders_for(model: nn.Module) -> ModuleType | None:
    """The module that imports transformers, for a model that has done so already."""
    classes = {base for module in model.modules() for base in type(module).__mro__}
    if any(each.__module__.startswith(_DECODERS) for each in classes) and _is_known_release():
        return importlib.import_module("hpclab.nn.decoders")
    return None


def _is_known_release() -> bool:
    """Transformers' layers had other arguments before, and may have others again."""
    major, minor = map(int, sys.modules["transformers"].__version__.split(".")[:2])
    return major == 5 and minor >= 17


def _drop_ins(decoders: ModuleType | None) -> dict[type, type[DropIn]]:
    """By the class that each stands in for."""
    return {
        original_of(each): each
        for source in filter(None, (layers, activations, decoders))
        for each in vars(source).values()
        if isinstance(each, type) and issubclass(each, DropIn) and issubclass(each, nn.Module)
    }


def _why_unknown(module: nn.Module, known: Iterable[type]) -> str | None:
    """None for a module that only holds others, or moves no data."""
    if isinstance(module, DropIn) or type(module).__module__.startswith("hpclab."):
        return "it is hpclab's already"
    if type(module).__module__.startswith(_DECODERS) and not _is_known_release():
        return "it needs transformers 5.17 or a later 5.x"
    for base in known:
        if isinstance(module, base):
            return f"it is of a subclass of {base.__name__}, which may compute something else"
    only_holds = module._modules and not list(module.parameters(recurse=False))
    return None if only_holds or type(module) in _NO_ARITHMETIC else "hpclab has no such layer"
