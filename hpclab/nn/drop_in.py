"""What makes a class one that `patch` can give to an existing module."""

from typing import Any, ClassVar

from torch import nn

from hpclab.ops.checks import FLOATS


class DropIn:
    """A mixin for a subclass that has another `forward`, and no state of its own.

    An instance of the last base can become one of the subclass, and back, by a change of its
    `__class__`. Its parameters, hooks and place in the model stay as they are.
    """

    _family: ClassVar[str]

    @staticmethod
    def _objection(module: Any) -> str | None:
        """Why this instance of the last base must stay as it is, if it must."""
        return None


def original_of(drop_in: type[DropIn]) -> type[nn.Module]:
    return drop_in.__bases__[-1]


def objection(module: nn.Module) -> str | None:
    """What keeps a module of any class from the library's kernels."""
    if "forward" in vars(module):
        return "its `forward` was replaced on the instance"
    for name, parameter in module.named_parameters(recurse=False):
        if parameter.dtype not in FLOATS:
            return f"its {name} is {parameter.dtype}"
        if type(parameter) is not nn.Parameter:
            return f"its {name} is a {type(parameter).__name__}"
    return None


def is_plain(module: nn.Module, *classes: type) -> bool:
    """Whether it is of just one of these classes, and nothing would miss a call of it."""
    return type(module) in classes and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    )
