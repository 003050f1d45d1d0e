"""Lesson 01: operators that work element by element, and copies that reorder elements."""

from hpclab.ops.elementwise.arithmetic import add, addcmul, cast, div, mul, neg, sub
from hpclab.ops.elementwise.custom import define
from hpclab.ops.elementwise.dropout import dropout
from hpclab.ops.elementwise.gated import geglu, swiglu
from hpclab.ops.elementwise.permute import permute_copy, transpose_copy
from hpclab.ops.elementwise.rope import rope
from hpclab.ops.elementwise.selection import clamp, maximum, minimum, where
from hpclab.ops.elementwise.unary import (
    abs,
    exp,
    gelu,
    leaky_relu,
    log,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sqrt,
    squared_relu,
    tanh,
)
from hpclab.ops.indexing.embedding import embedding
from hpclab.ops.indexing.gather import gather

__all__ = [
    "abs",
    "add",
    "addcmul",
    "cast",
    "clamp",
    "define",
    "div",
    "dropout",
    "embedding",
    "exp",
    "gather",
    "geglu",
    "gelu",
    "leaky_relu",
    "log",
    "maximum",
    "minimum",
    "mul",
    "neg",
    "permute_copy",
    "relu",
    "rope",
    "rsqrt",
    "sigmoid",
    "silu",
    "sqrt",
    "squared_relu",
    "sub",
    "swiglu",
    "tanh",
    "transpose_copy",
    "where",
]
