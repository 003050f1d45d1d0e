"""Find what each convolution of a traced model can take in."""

import copy
import operator
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from hpclab.nn.changes import check_model
from hpclab.nn.drop_in import is_plain, objection
from hpclab.nn.fused_convolution import FusedConvolution
from hpclab.nn.patching import patch, unpatch
from hpclab.nn.tracing import trace, update

_NORM_AFTER = {
    nn.Conv1d: nn.BatchNorm1d,
    nn.Conv2d: nn.BatchNorm2d,
    nn.ConvTranspose2d: nn.BatchNorm2d,
}
_IDLE = nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d  # in inference
_SUMS = operator.add, torch.add, "add", "add_"
_ACTIVATIONS = {
    "relu": (nn.ReLU, functional.relu, torch.relu, torch.relu_, "relu", "relu_"),
    "silu": (nn.SiLU, functional.silu),
    "gelu": (nn.GELU, functional.gelu),
}


def fuse_for_inference(model: nn.Module) -> fx.GraphModule:
    """A copy for inference, in which a convolution and what follows it are one kernel.

    Each convolution takes in a batch norm, then a sum, then ReLU, SiLU or GELU, as far as nothing
    else reads the values between them. The other layers are patched. The model must be one that
    `torch.fx` can trace, and the copy is fastest on channels-last images.
    """
    check_model("fuse_for_inference", model)
    model = copy.deepcopy(model).eval().requires_grad_(False)
    unpatch(model)
    traced = trace("fuse_for_inference", model)
    for node in list(traced.graph.nodes):
        if _layer(traced, node, *_IDLE) is not None and node.args:
            node.replace_all_uses_with(node.args[0])
            traced.graph.erase_node(node)
    for node in list(traced.graph.nodes):
        conv = _layer(traced, node, *_NORM_AFTER)
        if conv is not None and len(node.args) == 1 and not node.kwargs and not objection(conv):
            _fuse(traced, node, conv)
    traced.delete_all_unused_submodules()
    traced.recompile()
    patch(traced)
    return traced.eval()


def _fuse(traced: fx.GraphModule, first: fx.Node, conv: nn.Module) -> None:
    """Put one node in the place of the convolution `first` and of those that it can take in."""
    chain, operands, activation = [first], list(first.args), None
    reader = _only_reader(traced, first)
    norm: Any = reader and _layer(traced, reader, _NORM_AFTER[type(conv)])
    if reader and norm is not None and norm.running_mean is not None:
        chain.append(reader)
        reader = _only_reader(traced, reader)
    else:
        norm = None
    if reader and (residual := _added_to(chain[-1], reader)):
        chain.append(reader)
        operands.append(residual)
        reader = _only_reader(traced, reader)
    if reader and (activation := _activation(traced, reader)):
        chain.append(reader)

    name = first.name
    while hasattr(traced, name):
        name += "_fused"
    traced.add_submodule(name, FusedConvolution(conv, norm, activation))
    with traced.graph.inserting_after(chain[-1]):
        chain[-1].replace_all_uses_with(traced.graph.call_module(name, tuple(operands)))
    for node in reversed(chain):
        traced.graph.erase_node(node)


def _layer(traced: fx.GraphModule, node: fx.Node, *classes: type) -> nn.Module | None:
    """The module that the node calls, if it is a plain one of these classes."""
    if node.op != "call_module":
        return None
    module = traced.get_submodule(str(node.target))
    return module if is_plain(module, *classes) else None


def _only_reader(traced: fx.GraphModule, node: fx.Node) -> fx.Node | None:
    """The convolution will run in its place, so nothing before it may change an operand."""
    if len(node.users) != 1:
        return None
    (reader,) = node.users
    between = node.next
    while between is not reader:
        if _may_write(traced, between):
            return None
        between = between.next
    return reader


def _may_write(traced: fx.GraphModule, node: fx.Node) -> bool:
    if node.op == "call_module":
        return bool(getattr(traced.get_submodule(str(node.target)), "inplace", False))
    name = getattr(node.target, "__name__", str(node.target))
    writes = name.endswith("_") or name in ("setitem", "update") or "out" in node.kwargs
    return writes or bool(node.kwargs.get("inplace"))


def _added_to(value: fx.Node, node: fx.Node) -> fx.Node | None:
    target, args = node.target, node.args
    if target is update and args[2] == "iadd":
        target, args = "add_", args[:2]
    if node.op == "call_module" or target not in _SUMS or node.kwargs or len(args) != 2:
        return None
    left, right = args
    other = right if left is value else left
    changes_other = target == "add_" and other is left
    return (
        other if isinstance(other, fx.Node) and other is not value and not changes_other else None
    )


def _activation(traced: fx.GraphModule, node: fx.Node) -> str | None:
    for name, (layer, *functions) in _ACTIVATIONS.items():
        module = _layer(traced, node, layer)  # type: ignore[arg-type]
        if module is not None or (node.op != "call_module" and node.target in functions):
            form = getattr(module, "approximate", node.kwargs.get("approximate"))
            return "gelu_tanh" if form == "tanh" else name
    return None
