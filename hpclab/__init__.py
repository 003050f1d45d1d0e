"""hpclab: the operators that the course builds, and the runtime for kernels of your own."""

import importlib
import sys
from types import ModuleType

from hpclab import nn
from hpclab.nn.fusing import fuse_for_inference
from hpclab.nn.patching import patch, unpatch
from hpclab.ops import attention, convolution, elementwise, gemm, quantization, reduction
from hpclab.ops.attention import decode_attention, scaled_dot_product_attention, varlen_attention
from hpclab.ops.convolution import (
    adaptive_avg_pool2d,
    avg_pool2d,
    conv1d,
    conv2d,
    conv_transpose2d,
    max_pool2d,
)
from hpclab.ops.elementwise import (
    abs,
    add,
    addcmul,
    cast,
    clamp,
    div,
    dropout,
    embedding,
    exp,
    gather,
    geglu,
    gelu,
    leaky_relu,
    log,
    maximum,
    minimum,
    mul,
    neg,
    permute_copy,
    relu,
    rope,
    rsqrt,
    sigmoid,
    silu,
    sqrt,
    squared_relu,
    sub,
    swiglu,
    tanh,
    transpose_copy,
    where,
)
from hpclab.ops.gemm import addmm, bmm, grouped_mm, linear, linear_cross_entropy, matmul, scaled_mm
from hpclab.ops.planning import kernels_of
from hpclab.ops.quantization import int8_matmul
from hpclab.ops.reduction import (
    add_rms_norm,
    amax,
    amin,
    argmax,
    argmin,
    batch_norm,
    cross_entropy,
    cumsum,
    group_norm,
    layer_norm,
    log_softmax,
    logsumexp,
    mean,
    rms_norm,
    scatter_add,
    softmax,
    sum,
    topk,
    var,
)
from hpclab.runtime import CompileError, KernelError, Module, TensorMap, target

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "KernelError",
    "Module",
    "TensorMap",
    "abs",
    "adaptive_avg_pool2d",
    "add",
    "add_rms_norm",
    "addcmul",
    "addmm",
    "amax",
    "amin",
    "argmax",
    "argmin",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "bmm",
    "cast",
    "clamp",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "convolution",
    "cross_entropy",
    "cumsum",
    "decode_attention",
    "div",
    "dropout",
    "elementwise",
    "embedding",
    "exp",
    "fuse_for_inference",
    "gather",
    "geglu",
    "gelu",
    "gemm",
    "group_norm",
    "grouped_mm",
    "int8_matmul",
    "kernels_of",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_cross_entropy",
    "log",
    "log_softmax",
    "logsumexp",
    "matmul",
    "max_pool2d",
    "maximum",
    "mean",
    "minimum",
    "mul",
    "neg",
    "nn",
    "patch",
    "permute_copy",
    "quantization",
    "reduction",
    "relu",
    "rms_norm",
    "rope",
    "rsqrt",
    "scaled_dot_product_attention",
    "scaled_mm",
    "scatter_add",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "squared_relu",
    "sub",
    "sum",
    "swiglu",
    "tanh",
    "target",
    "topk",
    "transpose_copy",
    "unpatch",
    "var",
    "varlen_attention",
    "where",
]

# So that `from hpclab.elementwise import relu` works as well as the attribute.
sys.modules.update(
    {
        "hpclab.attention": attention,
        "hpclab.convolution": convolution,
        "hpclab.elementwise": elementwise,
        "hpclab.gemm": gemm,
        "hpclab.quantization": quantization,
        "hpclab.reduction": reduction,
    }
)


def __getattr__(name: str) -> ModuleType:
    if name == "course":  # loaded on first use: a model has no need of it
        return importlib.import_module("hpclab.course")
    raise AttributeError(f"module 'hpclab' has no attribute {name!r}")
