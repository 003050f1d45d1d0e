"""Quantizing and dequantizing. The fused operators are held to the pairs that they replace."""

import functools

import torch

import hpclab
from hpclab.course.accuracy import as_tuple
from tests.ops import quantized
from tests.ops.case import FLOATS, Case
from tests.ops.cases.gemm import BF16, F16, F32
from tests.ops.quantized import E4M3, E5M2

INT8, INT4 = torch.int8, torch.int4


def in_bytes(function):
    """FP8 results are compared as integers, which allow no error."""

    def call(*tensors):
        results = as_tuple(function(*tensors))
        return tuple(y.view(torch.uint8) if y.dtype in (E4M3, E5M2) else y for y in results)

    return call


def case(name, operator, reference, inputs, dtypes=(BF16,), **options):
    functions = in_bytes(operator), in_bytes(reference)
    return Case(name.removesuffix("-"), *functions, inputs, dtypes, derivatives=0, **options)


def plain(label, shape, dtype=INT8, scheme=None, **options):
    operator, reference = (
        functools.partial(each.quantize, dtype=dtype, **scheme or {})
        for each in (hpclab, quantized)
    )
    return case(
        f"quantize-{label}", operator, reference, lambda make: (make.randn(*shape),), **options
    )


def restored(label, shape, dtype=INT8, by="row", symmetric=True, out=BF16, **options):
    def inputs(make):
        x = make.randn(*shape, dtype=F32)
        return quantized.quantize(x, dtype, by=by, symmetric=symmetric, scale_dtype=make.dtype)

    def operator(*tensors):
        return hpclab.dequantize(*tensors, by=by, dtype=out)

    def reference(*tensors):
        return quantized.dequantize(*tensors, by=by, dtype=out)

    return case(f"dequantize-{label}", operator, reference, inputs, **options)


def fused(name, operator, unfused, inputs, dtypes=(BF16,), **options):
    """A code on the edge of a step turns on the last bit of the float before it, so the floats
    come from the unfused operator, which its own rows hold to float64."""

    def reference(*tensors):
        if tensors[0].dtype == torch.float64:  # back to the dtype that they were drawn in
            drawn = next(d for d in (BF16, F16, F32) if all(x.to(d).eq(x).all() for x in tensors))
            tensors = [x.to(drawn) for x in tensors]
        return unfused(*tensors)

    return case(name, operator, reference, inputs, dtypes, **options)


def gated(label, shape, dtype=INT8, by="row", **options):
    return fused(
        f"swiglu_quantize-{label}",
        lambda gate, up: hpclab.swiglu_quantize(gate, up, dtype, by=by),
        lambda gate, up: quantized.quantize(hpclab.swiglu(gate, up), dtype, by=by),
        lambda make: make.randn(*shape[:-1], 2 * shape[-1], scale=3).chunk(2, -1),
        **options,
    )


def normed(label, shape, dtype=INT8, by="row", add=False, **options):
    def operator(x, weight, residual=None):
        return hpclab.rms_norm_quantize(x, weight, 1e-5, dtype, residual=residual, by=by)

    def unfused(x, weight, residual=None):
        with torch.autocast(x.device.type, enabled=False):
            if residual is None:
                y, total = hpclab.rms_norm(x, shape[-1:], weight, 1e-5), []
            else:
                y, *total = hpclab.add_rms_norm(x, residual, shape[-1:], weight, 1e-5)
        return *quantized.quantize(y, dtype, by=by), *total

    def inputs(make):
        return make.randn(*shape), make.randn(shape[-1]), *([make.randn(*shape)] if add else [])

    return fused(f"rms_norm_quantize-{label}", operator, unfused, inputs, **options)


GROUPS = {"by": 32, "symmetric": False, "scale_dtype": F16}
TENSOR = {"by": "tensor"}
CASES = [
    plain("", (3, 5, 64), dtypes=FLOATS, typical=True),
    plain("int4-groups", (7, 80), INT4, GROUPS, sanitize=True),
    plain("e4m3", (15, 64), E4M3, sanitize=True),
    plain("e5m2-ada", (15, 64), E5M2, target="sm_89", sanitize=True),
    plain("tensor", (9, 8200), INT8, TENSOR, sanitize=True),
    *(plain(f"{m}x{k}", (m, k)) for m, k in [(0, 8), (3, 0), (1, 1), (33, 31), (2, 1025)]),
    plain("empty-tensor", (0, 8), INT8, TENSOR),
    plain("empty-groups", (3, 0), INT4, GROUPS),
    plain("0-d", ()),
    plain("many-rows", (70_000, 64), gpu_only=True),
    plain("widest-held", (5, 65_536), gpu_only=True),
    plain("long-rows", (3, 200_002), INT4, {"symmetric": False}, gpu_only=True),
    plain("long-groups", (3, 200_001), E4M3, {"by": 90_000}, dtypes=(F32,), gpu_only=True),
    plain("large-tensor", (1031, 4096), E4M3, TENSOR, gpu_only=True),
    restored("", (3, 5, 64), symmetric=False, dtypes=FLOATS, typical=True),
    restored("int4-groups", (7, 80), INT4, 32, False, sanitize=True),
    restored("int4-tensor", (7, 6), INT4, "tensor", out=F32),
    restored("odd", (33, 31), E4M3, out=F16, sanitize=True),
    restored("empty", (0, 8)),
    restored("0-d", ()),
    restored("large", (1031, 9000), INT4, 128, gpu_only=True),
    gated("", (3, 5, 64), dtypes=FLOATS, typical=True),
    gated("blocks", (3, 320), E4M3, 128, sanitize=True),
    gated("tensor", (15, 64), by="tensor", sanitize=True),
    gated("empty", (0, 64)),
    gated("llama", (300, 14_336), gpu_only=True),
    gated("long-odd-rows", (3, 50_257), INT8, dtypes=(F16,), gpu_only=True),
    normed("", (3, 5, 64), add=True, dtypes=FLOATS, typical=True),
    normed("blocks", (3, 576), E4M3, 128, sanitize=True),
    normed("uneven-groups", (15, 64), INT8, 24, add=True),
    normed("no-rows", (0, 64)),
    normed("no-columns", (3, 0)),
    *(normed(f"width-{k}", (9, k), gpu_only=True) for k in (1, 1000, 3584, 50_257)),
    normed("llama", (300, 4096), INT4, add=True, gpu_only=True, sanitize=True),
]
