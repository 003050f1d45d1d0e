"""int8 products. With a bias the result has its dtype, which is the row's; without, it is int32."""

import torch

import hpclab
from tests.ops.case import FLOATS, Case
from tests.ops.cases.gemm import BF16, F16, F32, laid_out
from tests.ops.cases.scaled_mm import scale_shapes


def padded(pitch, offset):
    """The same values among others that would change every sum."""

    def view(x):
        if x.stride(-1) != 1:
            return view(x.T).T
        rows, columns = x.shape
        buffer = x.new_full((rows + 2, (offset + columns) // pitch * pitch + pitch), 127)
        return buffer[1:-1, offset : offset + columns].copy_(x)

    return view


def operands(m, n, k, kind=None, layouts="nt", view=lambda x: x):
    def inputs(make):
        a, b = (
            view(laid_out((make.integers(256, *shape) - 128).to(torch.int8), layout))
            for shape, layout in zip([(m, k), (k, n)], layouts, strict=True)
        )
        if kind is None:
            return a, b
        shapes = scale_shapes(kind, m, n, k)
        return a, b, *(make.randn(*each, scale=2**-8, dtype=F32) for each in shapes), make.randn(n)

    return inputs


def operator(a, b, *factors):
    if not factors:
        return hpclab.int8_matmul(a, b)
    dtype = getattr(factors[-1], "dtype", None)
    return hpclab.int8_matmul(a, b, *factors, out_dtype=dtype if dtype in FLOATS else F32)


def reference(a, b, *factors):
    sums = a.double() @ b.double()
    if not factors:
        return sums.int()
    scale_a, scale_b, bias = factors
    return (sums.to(scale_a.dtype) * scale_a * scale_b + bias).to(bias.dtype)


def terms(a, b, *factors):
    if not factors:
        return reference(a, b)
    return reference(a, b, *factors[:2], 0 * factors[2]).abs() + factors[2].abs()


def product(label, inputs, dtypes=(BF16,), **options):
    name = f"int8_matmul-{label}".removesuffix("-")
    return Case(name, operator, reference, inputs, dtypes, terms, None, 1, 0, **options)


def on_each_kernel(label, inputs, dtypes=(BF16,), **options):
    return [
        product(f"{label}-{name}", inputs, dtypes, target=target, **options)
        for name, target in [("portable", "sm_80"), ("hopper", "sm_90")]
    ]


def extremes(make):
    """The largest sums of either sign, whose last bits a float32 would lose."""
    a = make.values([[-128], [127]], torch.int8).repeat(1, 2**17 - 16)
    return a, a.T


CASES = [
    product("", operands(40, 32, 48, "row"), FLOATS, typical=True),
    product("tensor", operands(40, 32, 48, "tensor")),
    product("tensor-and-row", operands(40, 32, 48, "tensor-and-row")),
    *(
        product(f"{m}x{n}x{k}", operands(m, n, k, "row"))
        for m, n, k in [(0, 8, 16), (8, 0, 16), (3, 5, 0)]
    ),
    product("1x1x1", operands(1, 1, 1, view=padded(3, 1))),
    product("3x5x7", operands(3, 5, 7, "row", view=padded(3, 1))),
    product("129x127x65", operands(129, 127, 65, view=padded(3, 1)), sanitize=True),
    product("transposed", operands(33, 36, 259, layouts="tn")),
    product("turing", operands(33, 36, 144), target="sm_75", sanitize=True),
    *on_each_kernel("sums", operands(70, 264, 400), sanitize=True),
    *on_each_kernel("odd-sums", operands(65, 71, 75, view=padded(16, 16))),
    *on_each_kernel("odd", operands(65, 71, 75, "row", view=padded(16, 16)), sanitize=True),
    *on_each_kernel("extremes", extremes, gpu_only=True),
    *on_each_kernel("large-sums", operands(2056, 2312, 1040), gpu_only=True),
    *on_each_kernel("large", operands(2056, 2312, 1040, "row"), (F32, F16), gpu_only=True),
    product(
        "large-turing", operands(2056, 2312, 400, "row"), (F16,), target="sm_75", gpu_only=True
    ),
    *on_each_kernel("decoding", operands(1, 4096, 4096, "tensor"), gpu_only=True),
]
