"""Fewer bits: the operators of lesson 06."""

from hpclab.ops.quantization.dequantize import dequantize
from hpclab.ops.quantization.int8_matmul import int8_matmul
from hpclab.ops.quantization.quantize import quantize
from hpclab.ops.quantization.rms_norm_quantize import rms_norm_quantize
from hpclab.ops.quantization.swiglu_quantize import swiglu_quantize
from hpclab.ops.quantization.weight_only_linear import weight_only_linear

__all__ = [
    "dequantize",
    "int8_matmul",
    "quantize",
    "rms_norm_quantize",
    "swiglu_quantize",
    "weight_only_linear",
]
