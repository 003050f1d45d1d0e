"""The report of what was done to a model."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from torch import nn


@dataclass(repr=False)
class Changes:
    """What was done to a model. Printing it gives a summary.

    Attributes:
        replaced: For each module that changed, by its name in the model, what it is now.
        left: For each layer that did not, its class and the reason.
    """

    replaced: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return "\n".join([*_summary("Replaced", self.replaced), *_summary("Left", self.left)])


def _summary(heading: str, entries: Mapping[str, str]) -> list[str]:
    groups = defaultdict(list)
    for name, text in entries.items():
        groups[text].append(name or "the model itself")
    return [f"{heading} {len(entries)}"] + [
        f"{len(names):5}  {text} ({names[0]}{', ...' * (len(names) > 1)})"
        for text, names in groups.items()
    ]


def check_model(function: str, model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"{function}: `model` must be a torch.nn.Module, not {type(model).__name__}"
        )


def skipped(function: str, model: nn.Module, patterns: str | Iterable[str]) -> set[nn.Module]:
    """The modules whose names match one of the patterns, and all that they contain."""
    modules: set[nn.Module] = set()
    named = list(model.named_modules(remove_duplicate=False))
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"{function}: `skip` takes names, not a {type(pattern).__name__}")
        found = [module for name, module in named if fnmatchcase(name, pattern)]
        if not found:
            raise ValueError(f"{function}: `skip` has {pattern!r}, which names no module")
        modules.update(inner for module in found for inner in module.modules())
    return modules
