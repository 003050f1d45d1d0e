"""`Pointwise`: makes an operator of a CUDA function of floats.

It supplies what such functions have in common: broadcasting, Python numbers, type promotion,
`out`, the registration with torch, and the gradient of a broadcast operand.
"""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hpclab.ops import checks, kernels
from hpclab.ops.elementwise.plan import Operand, is_number, make_plan
from hpclab.ops.layout import PACK_BYTES
from hpclab.ops.registry import Operator, needs_dispatcher
from hpclab.runtime import Module
from hpclab.runtime.repeated import RepeatedLaunch

# Given the incoming gradient and the operands, a rule names the call that gives one operand's
# gradient, as (function, *operands). Without a rule, that operand's gradient is zero.
Rule = Callable[..., tuple[Any, ...]] | None

# The launch, the operand whose layout the result takes, and the result's shape and dtype.
_Plan = tuple[RepeatedLaunch, int | None, torch.Size, torch.dtype]

_MAX_PLANS = 4096
_WITH_BOOL = (*checks.FLOATS, torch.bool)


class Pointwise:
    """The function `op::<name>` of a source that includes the pointwise template.

    Args:
        source: A file under the lesson's `kernels`, or a module.
        operands: Their names, for messages. One called `condition` is a bool tensor.
        fast: The function has a template argument that allows it a cheaper approximation,
            which is set when the result has 16 bits.
        saves_output: The rules are given the result in place of the operands.
        label: The operator's name, if not `name`.
    """

    def __init__(
        self,
        name: str,
        source: str | Module,
        operands: Sequence[str] = ("input",),
        *,
        fast: bool = False,
        saves_output: bool = False,
        label: str | None = None,
    ) -> None:
        self.name, self.operands, self.fast = name, tuple(operands), fast
        self.rules: list[Rule] = []  # for the first operands; with none it has no derivative
        self._source, self._saves_output = source, saves_output
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        # A schema has no type for "tensor or number": each None stands for the next of `numbers`.
        tensors = ", ".join(f"Tensor? {operand}" for operand in operands)
        self._operator = Operator(
            f"{label or name}({tensors}, float[] numbers, ScalarType? dtype) -> Tensor",
            run=lambda *args: self._run(_join(args), None, args[-1]),
            fake=lambda *args: self._allocate(_join(args), args[-1]),
            backward=self._backward,
            setup_context=self._save,
        )

    def __call__(
        self, *operands: Operand, out: Tensor | None = None, dtype: torch.dtype | None = None
    ) -> Tensor:
        if not needs_dispatcher(operands if out is None else (*operands, out), out is not None):
            return self._run(operands, out, dtype)
        shape, result_dtype, device = self._describe(operands, dtype)
        tensors = [each if isinstance(each, Tensor) else None for each in operands]
        if out is not None:
            checks.check_out(self.name, out, shape, result_dtype, device)
            checks.check_no_gradient(self.name, *tensors, out)
            if checks.has_memory(out):
                self._check_overlap(operands, out)
        values = [float(each) for each in operands if not isinstance(each, Tensor)]
        result = self._operator.dispatch(*tensors, values, dtype)
        return result if out is None else out.copy_(result)

    def _run(self, operands: Sequence[Any], out: Tensor | None, dtype: Any) -> Tensor:
        facts = [dtype]  # all that a plan depends on
        try:
            for x in operands if out is None else (*operands, out):
                if type(x) is Tensor or isinstance(x, Tensor):
                    facts += x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % PACK_BYTES
                else:
                    facts.append(type(x))
        except RuntimeError:  # a sparse or nested tensor has no strides: let the checks say so
            facts.clear()
        key = tuple(facts)
        known = self._plans.get(key)
        if known is None:
            known = self._plan(operands, out, dtype)
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[key] = known
        plan, model, shape, dtype = known
        if out is not None:
            self._check_overlap(operands, out)
            torch.autograd.graph.increment_version(out)
        elif model is not None:
            like = operands[model]  # torch is slow to parse a keyword
            out = (
                torch.empty_like(like)
                if like.dtype is dtype
                else torch.empty_like(like, dtype=dtype)
            )
        else:
            out = torch.empty(shape, dtype=dtype, device=_device(operands))
        plan.launch((out, *operands))
        return out

    def _plan(
        self, operands: Sequence[Operand], out: Tensor | None, dtype: torch.dtype | None
    ) -> _Plan:
        shape, dtype, device = self._describe(operands, dtype)
        if out is None:
            out = self._allocate(operands, dtype)  # for its strides; it is freed before the launch
        checks.check_out(self.name, out, shape, dtype, device)
        source = self._source
        if isinstance(source, str):
            source = kernels.module(f"01_elementwise/kernels/{source}")
        function = f"op::{self.name}"
        if self.fast:
            function = kernels.instance(function, dtype != torch.float32)
        return make_plan(source, function, out, operands), _model(operands, shape), shape, dtype

    def _describe(
        self, operands: Sequence[Any], dtype: torch.dtype | None
    ) -> tuple[torch.Size, torch.dtype, torch.device]:
        """Check the operands, and give the result's shape, dtype and device."""
        tensors = {}
        masks = any(isinstance(x, Tensor) and x.is_floating_point() for x in operands)
        for name, operand in zip(self.operands, operands, strict=True):
            if name == "condition":
                checks.check_tensor(self.name, name, operand, (torch.bool,))
            elif isinstance(operand, (numbers.Real, torch.SymInt, torch.SymFloat)):
                continue
            else:  # beside a float tensor, a bool one is a mask of zeros and ones
                checks.check_tensor(
                    self.name, name, operand, _WITH_BOOL if masks else checks.FLOATS
                )
            tensors[name] = operand
        if not tensors:
            checks.check_tensor(self.name, self.operands[0], operands[0])
        placed = {name: t for name, t in tensors.items() if t.dim() > 0 or t.device.type != "cpu"}
        if placed:
            checks.check_same_device(self.name, **placed)
        if dtype is None:
            dtype = _promote(list(tensors.values()))
        checks.check_dtype(self.name, "dtype", dtype)
        return _broadcast(self.name, tensors), dtype, _device(operands)

    def _allocate(self, operands: Sequence[Any], dtype: torch.dtype | None) -> Tensor:
        shape, dtype, device = self._describe(operands, dtype)
        model = _model(operands, shape)
        if model is None:
            return torch.empty(shape, dtype=dtype, device=device)
        return torch.empty_like(operands[model], dtype=dtype)

    def _check_overlap(self, operands: Sequence[Operand], out: Tensor) -> None:
        """In place is fine, since a thread reads what it will write. Any other overlap races."""
        for name, operand in zip(self.operands, operands, strict=True):
            shared = isinstance(operand, Tensor) and checks.overlaps(operand, out)
            if shared and not _same_elements(operand, out):  # type: ignore[arg-type]
                raise ValueError(f"{self.name}: `out` partly overlaps `{name}`")

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        *tensors, ctx.numbers, _ = inputs
        ctx.likes = [None if t is None else (t.shape, t.dtype) for t in tensors]
        # Keep only what the rules that will run pass on: a sum, for one, keeps nothing.
        kept = [output] if self._saves_output else tensors
        ctx.save_for_backward(*[t if self._uses(ctx, n) else None for n, t in enumerate(kept)])

    def _uses(self, ctx: Any, index: int) -> bool:
        wanted = zip(self.rules, ctx.needs_input_grad, strict=False)
        return any(index in _operands_used(rule) for rule, needed in wanted if rule and needed)

    def _backward(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not self.rules:
            raise NotImplementedError(f"hpclab's {self.name} has no derivative")
        values = iter(ctx.numbers)
        saved = zip(ctx.saved_tensors, ctx.likes, strict=True)
        operands = [tensor if like else next(values) for tensor, like in saved]
        grads: list[Tensor | None] = [None] * (len(self.operands) + 2)
        for index, (rule, like) in enumerate(zip(self.rules, ctx.likes, strict=False)):
            if rule and ctx.needs_input_grad[index]:
                grads[index] = _gradient(rule(grad, *operands), grad.shape, *like)
        return tuple(grads)


def _gradient(
    call: tuple[Any, ...], whole: torch.Size, shape: torch.Size, dtype: torch.dtype
) -> Tensor:
    """Make a rule's call, whose result has the shape `whole`, and sum that down to `shape`."""
    from hpclab.ops.reduction.sum import sum_to  # which itself builds on pointwise operators

    function, *operands = call
    unchanged = function.name == "cast"
    if whole == shape:
        as_is = unchanged and operands[0].dtype == dtype
        return operands[0] if as_is else function(*operands, dtype=dtype)
    terms = operands[0] if unchanged else function(*operands, dtype=torch.float32)
    return sum_to(terms, shape, dtype)


@functools.cache
def _operands_used(rule: Callable[..., Any]) -> set[int]:
    """Which operands a rule reads: by convention, those that it does not name `_something`."""
    names = rule.__code__.co_varnames[1 : rule.__code__.co_argcount]
    return {index for index, name in enumerate(names) if not name.startswith("_")}


def _join(args: Sequence[Any]) -> list[Operand]:
    values = iter(args[-2])
    return [next(values) if tensor is None else tensor for tensor in args[:-2]]


def _device(operands: Sequence[Operand]) -> torch.device:
    devices = [each.device for each in operands if isinstance(each, Tensor)]
    others = [device for device in devices if device.type != "cpu"]
    return (others or devices)[0]


def _promote(tensors: Sequence[Tensor]) -> torch.dtype:
    """As in torch, a 0-d tensor has a say only among 0-d tensors, and a number has none."""
    floats = [tensor for tensor in tensors if tensor.dtype != torch.bool]
    deciding = [tensor for tensor in floats if tensor.dim() > 0] or floats
    if not deciding:
        return torch.get_default_dtype()
    same = all(tensor.dtype == deciding[0].dtype for tensor in deciding)
    return deciding[0].dtype if same else torch.float32


def _broadcast(operator: str, tensors: dict[str, Tensor]) -> torch.Size:
    shape: list[int] = []
    for name, tensor in tensors.items():
        rank = max(len(shape), tensor.dim())
        ours, theirs = ([1] * (rank - len(s)) + list(s) for s in (shape, tensor.shape))
        if any(a != b and a != 1 and b != 1 for a, b in zip(ours, theirs, strict=True)):
            raise ValueError(
                f"{operator}: `{name}` has shape {tuple(tensor.shape)}, "
                f"which does not broadcast with {tuple(shape)}"
            )
        shape = [b if a == 1 else a for a, b in zip(ours, theirs, strict=True)]
    return torch.Size(shape)


def _model(operands: Sequence[Operand], shape: torch.Size) -> int | None:
    """The first operand that fills the result. The result takes its order in memory."""
    device = _device(operands)
    for index, operand in enumerate(operands):
        if isinstance(operand, Tensor) and not is_number(operand, device):
            expanded = any(step == 0 for step in operand.stride())
            if operand.shape == shape and not expanded:
                return index
    return None


def _same_elements(a: Tensor, b: Tensor) -> bool:
    def places(tensor: Tensor) -> tuple[Any, ...]:
        spans = [(n, step) for n, step in zip(tensor.shape, tensor.stride(), strict=True) if n > 1]
        return tensor.data_ptr(), tensor.element_size(), spans

    return a.numel() == b.numel() and places(a) == places(b)
