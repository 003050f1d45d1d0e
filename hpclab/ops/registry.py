"""Register an operator with torch, and call it by the shortest way that is correct.

Torch's dispatcher costs more host time than a small kernel takes. A plain call with nothing to
differentiate, trace or profile goes straight to the launch; every other call goes through
`torch.ops.hpclab`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling

from hpclab.runtime import cupy_arrays

P = ParamSpec("P")
R = TypeVar("R")

_LIBRARY = torch.library.Library("hpclab", "DEF")
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SIMPLE = (int, float, bool, type(None))  # quicker to rule out than `isinstance` is


def needs_dispatcher(args: Sequence[Any], has_out: bool = False) -> bool:
    """Whether autograd, a tracer, a profiler or a tensor subclass must see this call.

    A dispatched result must be copied to `out`, and a profiler is not worth that: it would report
    a copy that is never made without it.
    """
    if (
        is_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or (profiler._is_profiler_enabled and not has_out)
        or forward_ad._current_level >= 0
    ):
        return True
    for value in args:
        if type(value) in _PLAIN:
            if (value.requires_grad and torch.is_grad_enabled()) or value.is_neg():
                return True
        elif type(value) not in _SIMPLE and isinstance(value, torch.Tensor):
            return True
    return False


class Operator:
    """`torch.ops.hpclab.<name>`, from its schema. Call it with positional arguments.

    Args:
        schema: Such as `"softmax(Tensor input, int dim) -> Tensor"`.
        run: Allocates the results and launches the kernels. It never returns an argument.
        fake: Gives results of the same shapes, strides and dtypes, without data.
        backward, setup_context: As in `torch.library.register_autograd`. Without `backward`,
            asking for a gradient through a floating-point result raises. Torch takes no formula
            for an operator that writes to an argument, so there the caller must refuse.
    """

    def __init__(
        self,
        schema: str,
        run: Callable[..., Any],
        fake: Callable[..., Any],
        backward: Callable[..., Any] | None = None,
        setup_context: Callable[..., Any] | None = None,
    ) -> None:
        self.name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self._run = run
        _LIBRARY.impl(self.name, run, "CompositeExplicitAutograd")
        self.overload = getattr(torch.ops.hpclab, self.name).default
        torch.library.register_fake(self.overload, fake, lib=_LIBRARY)
        if not self.overload._schema.is_mutable:
            torch.library.register_autograd(
                self.overload, backward or self._refuse, setup_context=setup_context, lib=_LIBRARY
            )

    def __call__(self, *args: Any) -> Any:
        return self.dispatch(*args) if needs_dispatcher(args) else self._run(*args)

    def dispatch(self, *args: Any) -> Any:
        if not is_compiling() and forward_ad._current_level >= 0:
            tensors = [value for value in args if isinstance(value, torch.Tensor)]
            if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
                # Torch would drop the tangent without a word.
                raise NotImplementedError(f"hpclab's {self.name} has no forward-mode derivative")
        return self.overload(*args)

    def _refuse(self, ctx: Any, *grads: Any) -> None:
        forward = self.name.removesuffix("_backward")
        order = "" if forward == self.name else "second "
        raise NotImplementedError(f"hpclab's {forward} has no {order}derivative")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Mark one of the library's functions, which then takes and returns CuPy arrays too."""

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if args and type(args[0]) is torch.Tensor:
            return function(*args, **kwargs)
        if not is_compiling() and cupy_arrays.any_among([*args, *kwargs.values()]):
            return cupy_arrays.call(function, *args, **kwargs)
        return function(*args, **kwargs)

    # torch.compile keeps a few graphs for each code object, so the functions must not share one.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)


def autocast_to_float32(tensor: Any, *, on_cpu: bool = False) -> torch.dtype | None:
    """float32 if autocast is on for a 16-bit tensor, for operators that torch then widens.

    Torch has one list of those for CUDA and another for the CPU: say if it is `on_cpu` too. The
    kernel widens as it loads, so no converted copy is made.
    """
    if not isinstance(tensor, torch.Tensor) or tensor.dtype not in (torch.float16, torch.bfloat16):
        return None
    listed = tensor.is_cuda or (on_cpu and tensor.is_cpu)
    return torch.float32 if listed and torch.is_autocast_enabled(tensor.device.type) else None
