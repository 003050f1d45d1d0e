"""Products with int4 and int8 weights, on the fused kernel and on the general path."""

import torch
import torch.nn.functional as F

import hpclab
from tests.ops.case import FLOATS, INF, NAN, Case
from tests.ops.cases.gemm import BF16, F16, F32, in_nans
from tests.ops.quantized import spread, unpack


def operands(rows, n, k, bits=4, by=128, zero_points=False, scale_dtype=F32):
    """The input, the weights, the scales and the bias, and then any zero points."""
    shape = {"tensor": (), "row": (n, 1)}.get(by) if isinstance(by, str) else (n, -(-k // by))

    def inputs(make):
        stored = torch.uint8 if bits == 4 else torch.int8
        weight = make.integers(256, n, k * bits // 8).to(torch.uint8).view(stored)
        scale = (make.positive(*shape).float() / 2**bits).to(scale_dtype)
        zero_point = make.integers(2**bits, *shape).to(torch.uint8).view(stored)
        x = make.randn(*(rows if isinstance(rows, tuple) else (rows,)), k)
        return (x, weight, scale, make.randn(n), zero_point)[: 5 if zero_points else 4]

    return inputs


def weights(weight, scale, zero_point, by):
    """In float32, or in float64 if the scales are."""
    packed = weight.dtype == torch.uint8
    scale = scale.detach().to(torch.promote_types(scale.dtype, F32))
    codes = (unpack(weight) if packed else weight).to(scale.dtype)
    zero = 8 * packed if zero_point is None else spread(zero_point, by, codes.shape)
    return (codes - zero) * spread(scale, by, codes.shape)


def layer(label, *sizes, dtypes=(BF16,), by=128, edit=None, has_bias=True, **options):
    drawn = {key: options.pop(key) for key in ("zero_points", "scale_dtype") if key in options}
    draw = operands(*sizes, by=by, **drawn)

    def inputs(make):
        return edit(*draw(make)) if edit else draw(make)

    def operator(x, weight, scale, bias, zero_point=None):
        scale = scale.detach() if torch.is_tensor(scale) else scale
        bias = bias if has_bias else None
        return hpclab.weight_only_linear(x, weight, scale, zero_point, bias, by=by)

    def reference(x, weight, scale, bias, zero_point=None):
        floats = weights(weight, scale, zero_point, by).to(x.dtype)
        return F.linear(x, floats, bias if has_bias else None)

    def terms(x, weight, scale, bias, zero_point=None):
        return F.linear(x.abs(), weights(weight, scale, zero_point, by).abs(), bias.abs())

    def gradient_terms(grad, x, weight, scale, bias, zero_point=None):
        return grad.abs() @ weights(weight, scale, zero_point, by).abs(), scale, grad

    name = f"weight_only_linear-{label}".removesuffix("-")
    options = {"derivatives": 0, "count": max(sizes[1:3])} | options
    return Case(name, operator, reference, inputs, dtypes, terms, gradient_terms, **options)


def poisoned(x, weight, scale, bias):
    """Each must reach its own row or column, and no other."""
    x[1, -1], x[2, 0], scale[-1, -1] = NAN, INF, NAN
    return x, weight, scale, bias


def among_nans(x, weight, scale, bias):
    return in_nans(x), weight, in_nans(scale), bias


CASES = [
    layer("", 3, 24, 320, dtypes=FLOATS, zero_points=True, typical=True, derivatives=1),
    *(
        layer(f"{m}x{n}x{k}", m, n, k, derivatives=1, dtypes=(F32,))
        for m, n, k in [(0, 8, 32), (8, 0, 32), (3, 5, 0), (1, 1, 2), (3, 5, 14)]
    ),
    layer("one-row", (), 33, 576, has_bias=False),
    layer("one-output", 1, 1, 32),
    layer("batches", (2, 3), 31, 160, by="row", derivatives=1),
    layer("by-tensor", 5, 17, 96, by="tensor", zero_points=True),
    layer("groups-of-384", 2, 17, 1056, by=384),
    layer("poisoned", 4, 20, 288, edit=poisoned),
    layer("in-nans", 7, 19, 352, edit=among_nans),
    layer("groups-of-32", 11, 33, 160, by=32, zero_points=True, scale_dtype=BF16, sanitize=True),
    layer("int8", 33, 40, 208, 8, by=64, zero_points=True, dtypes=(BF16, F16), sanitize=True),
    layer("odd-groups", 3, 24, 320, by=20, zero_points=True),
    layer("odd-width", 3, 5, 7, 8, by="row", dtypes=(F32,)),
    layer("many-rows", 1025, 72, 576, gpu_only=True, derivatives=1),
    layer("129x127x65", 129, 127, 65, 8, by="row", gpu_only=True, derivatives=1),
    layer("many-outputs", 2, 70001, 64, gpu_only=True),
    layer("long-rows", 2, 40, 65536, dtypes=(F16,), gpu_only=True),
    layer("turing", 20, 1536, 576, dtypes=(F16, BF16), target="sm_75", gpu_only=True),
    layer("ampere", 16, 4100, 1536, 8, by="row", target="sm_80", gpu_only=True),
]
