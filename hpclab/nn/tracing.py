"""Trace a model with `torch.fx`, in a graph that keeps its writes in place."""

import functools
import operator
from typing import Any

from torch import fx, nn

from hpclab.nn.drop_in import is_plain

_UPDATES = "iadd isub imul itruediv ifloordiv imod ipow iand ior ixor ilshift irshift"


def update(value: Any, other: Any, how: str) -> Any:
    """`value += other` for "iadd", and so on.

    For `operator.iadd` itself fx writes code that rebinds `value`, which is wrong for a number.
    """
    return getattr(operator, how)(value, other)


class _Proxy(fx.Proxy):
    """Torch's own takes `y += x` for `y = y + x`, which a view of `y` would not see."""

    def _update(self, other: Any, how: str) -> fx.Proxy:
        result = self.tracer.create_proxy("call_function", update, (self, other, how), {})
        result.node.meta["is_wrapped"] = True  # a pickled graph is traced again as it loads
        return result


for _how in _UPDATES.split():
    setattr(_Proxy, f"__{_how}__", functools.partialmethod(_Proxy._update, how=_how))


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_ours = type(m).__module__.startswith("hpclab.")
        return is_ours or super().is_leaf_module(m, module_qualified_name)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


def trace(function: str, model: nn.Module) -> fx.GraphModule:
    """Its nodes call torch's and the library's layers whole. An error names `function`."""
    name, tracer = type(model).__name__, _Tracer()
    if tracer.is_leaf_module(model, ""):
        model = nn.Sequential(model)
    if not is_plain(model, type(model)):
        raise ValueError(
            f"{function}: this {name} has a hook or a `forward` of its own, which torch.fx would "
            "leave out. Remove it first, and give it to the result"
        )
    try:
        return fx.GraphModule(model, tracer.trace(model), name)
    except Exception as error:  # the model's own code runs on stand-ins, and may raise anything
        raise ValueError(
            f"{function}: torch.fx cannot trace {name}: {error}. "
            "Fuse the parts that it can, or use `patch`"
        ) from error
