"""Rotary position embedding. The tables are random, so that every entry of theirs counts."""

from functools import partial

import torch

import hpclab
from tests.ops.case import FLOATS, INF, NAN, Case

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def partners(x, interleaved, sign=-1):
    if interleaved:
        return torch.stack([sign * x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    half = x.shape[-1] // 2
    return torch.cat([sign * x[..., half:], x[..., :half]], -1)


def rotated(x, cos, sin, interleaved=False, sign=-1):
    """In at least float32, so that the peer's error is one rounding."""
    wide = x.to(torch.promote_types(x.dtype, F32))
    cos, sin = (table.unsqueeze(-3).to(wide.dtype) for table in (cos, sin))
    turning, rest = wide[..., : cos.shape[-1]], wide[..., cos.shape[-1] :]
    turned = turning * cos + partners(turning, interleaved, sign) * sin
    return torch.cat([turned, rest], -1).to(x.dtype)


def rope(label, inputs, interleaved=False, **options):
    def terms(*tensors):
        return rotated(*(each.abs() for each in tensors), interleaved, sign=1)

    def gradient_terms(grad, *tensors):
        with torch.enable_grad():
            leaves = [each.abs().requires_grad_() for each in tensors]
            return torch.autograd.grad(rotated(*leaves, interleaved, sign=1), leaves, grad.abs())

    functions = (partial(each, interleaved=interleaved) for each in (hpclab.rope, rotated))
    options = {"terms": terms, "gradient_terms": gradient_terms, "count": 8} | options
    return Case(f"rope-{label}", *functions, inputs, **options)


def heads(shape, table, table_dtype=None):
    """Heads as a projection leaves them: [batch, tokens, heads, size] in memory."""
    batch, count, tokens, size = shape

    def inputs(make):
        tables = (make.randn(*table, dtype=table_dtype) for _ in range(2))
        return make.randn(batch, tokens, count, size).transpose(1, 2), *tables

    return inputs


def shaped(shape, table, interleaved=False, dtypes=(F32,), **options):
    label = "-".join("x".join(map(str, each)) for each in (shape, table))
    label += "-interleaved" * interleaved
    return rope(label, heads(shape, table), interleaved, dtypes=dtypes, **options)


def special(make):
    x = make.values([NAN, INF, -INF, -0.0, 1e-40, 1.0, 2.0, 3.0, 4.0, NAN]).view(1, 1, 1, 10)
    return x, make.randn(1, 8), make.randn(1, 8)


CASES = [
    rope("typical", heads((2, 4, 5, 32), (2, 5, 32)), typical=True, derivatives=2),
    rope("float32-tables", heads((2, 8, 3, 16), (1, 3, 16), F32), dtypes=(BF16,)),
    rope("special", special, dtypes=(F32,), derivatives=0),
    shaped((2, 6, 3, 48), (3, 32), interleaved=True, dtypes=(BF16,), sanitize=True),
    shaped((2, 6, 3, 24), (1, 3, 8)),
    shaped((1, 5, 33, 10), (33, 6)),
    shaped((3, 2, 31, 10), (3, 31, 6), interleaved=True),
    shaped((1, 1, 1, 2), (1, 2)),
    shaped((1, 1, 1025, 2), (1025, 0), derivatives=0),
    shaped((0, 2, 3, 8), (3, 8)),
    shaped((2, 2, 0, 8), (2, 0, 8)),
    shaped((2, 32, 512, 64), (1, 512, 64), dtypes=FLOATS, gpu_only=True, count=64),
    shaped((70_001, 1, 1, 16), (70_001, 1, 16), interleaved=True, dtypes=(F16,), gpu_only=True),
]
