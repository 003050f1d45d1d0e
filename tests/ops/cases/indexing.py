"""embedding, gather and scatter_add."""

import torch
import torch.nn.functional as F

import hpclab
from tests.ops.case import FLOATS, INF, NAN, Case

F32, F16, BF16 = FLOATS
ONLY_F32, ONLY_BF16 = {"dtypes": (F32,)}, {"dtypes": (BF16,)}
ON_GPU = ONLY_BF16 | {"gpu_only": True}


def linear_case(name, operator, reference, inputs, **options):
    """These operators only add, so their terms are their own results for absolute values."""

    def absolute(tensors):
        return [x.abs().requires_grad_() if x.is_floating_point() else x for x in tensors]

    def gradient_terms(grad, *tensors):
        with torch.enable_grad():
            leaves = absolute(tensors)
            floats = [x for x in leaves if x.requires_grad]
            result = reference(*leaves)
            return torch.autograd.grad(result, floats, grad.abs(), materialize_grads=True)

    def terms(*tensors):
        return reference(*absolute(tensors)).detach()

    sizes = {"terms": terms, "gradient_terms": gradient_terms, "count": 64}
    return Case(name, operator, reference, inputs, **sizes | options)


def embedding(label, inputs, padding=None, **options):
    def call(function):
        return lambda weight, index: function(index, weight, padding)

    operator, reference = call(hpclab.embedding), call(F.embedding)
    return linear_case(f"embedding-{label}", operator, reference, inputs, **options)


def gather(label, dim, inputs, **options):
    def call(function):
        return lambda x, index: function(x, dim, index)

    operator, reference = call(hpclab.gather), call(torch.gather)
    return linear_case(f"gather-{label}", operator, reference, inputs, **options)


def scatter_add(label, dim, inputs, **options):
    def reference(x, index, src):
        """Torch has no gradient for a `src` that is larger than the index. On a GPU alone, its
        autocast promotes, and its deterministic path refuses a 0-d tensor."""
        x = x.to(torch.promote_types(x.dtype, src.dtype))
        start, index, src = torch.atleast_1d(x, index, src[tuple(map(slice, index.shape))])
        return torch.scatter_add(start, dim, index, src).view(x.shape)

    def operator(x, index, src):
        return hpclab.scatter_add(x, dim, index, src)

    return linear_case(f"scatter_add-{label}", operator, reference, inputs, **options)


def table(rows, features, *shape, dtype=torch.int64, frequent=False):
    """With `frequent`, most indices are 2 or 5, whose groups then span many runs."""

    def inputs(make):
        index = make.integers(rows, *shape)
        if frequent:
            index.view(-1)[::2], index.view(-1)[1::4] = 2, 5
        return make.randn(rows, features), index.to(dtype)

    return inputs


def indexed(shape, dim, index_shape, src_shape=None, dtype=torch.int64):
    def inputs(make):
        index = make.integers(shape[dim] if shape else 1, *index_shape).to(dtype)
        return make.randn(*shape), index, *([] if src_shape is None else [make.randn(*src_shape)])

    return inputs


def whole_rows(make):
    return make.randn(3, 9, 16), make.integers(9, 3, 5, 1).expand(3, 5, 16)


def special(make):
    values = make.values([[NAN, INF, -INF, -0.0, 1e-40, 1.0, 2.0, 3.0]] * 2)
    return values, make.values([[0, 1, 2, 3, 4, 4, 7, 7]] * 2, torch.int64)


def special_terms(make):
    values, index = special(make)
    return values.flip(1), index, values


CASES = [
    embedding("typical", table(11, 24, 3, 7), typical=True),
    embedding("padding", table(11, 24, 3, 7), -2, **ONLY_BF16),
    embedding("frequent", table(700, 24, 333, frequent=True), sanitize=True, **ONLY_BF16),
    embedding("frequent-padding", table(11, 24, 333, frequent=True), 2, **ONLY_BF16),
    embedding("odd", table(33, 31, 1025), **ONLY_BF16),
    embedding("int32", table(600, 24, 33, dtype=torch.int32), **ON_GPU),
    embedding("0d", table(11, 24), **ONLY_BF16),
    embedding("one-row", table(1, 1, 65), **ONLY_BF16),
    embedding("no-indices", table(11, 24, 0, 3), **ONLY_BF16),
    linear_case(  # on a GPU, the gradient of torch's own makes an illegal access here
        "embedding-no-features",
        lambda weight, index: hpclab.embedding(index, weight),
        lambda weight, index: weight[index],
        table(11, 0, 3),
        **ONLY_BF16,
    ),
    embedding("special", lambda make: (special(make)[0], make.integers(2, 5)), **ONLY_BF16),
    embedding("vocabulary", table(128_256, 64, 4, 4096, frequent=True), count=8192, **ON_GPU),
    embedding("three-digits", table(300_000, 3, 300_001), **ON_GPU),
    gather("typical", 1, indexed((5, 9), 1, (4, 33)), typical=True, derivatives=2),
    gather("first-dim", 0, indexed((9, 31), 0, (33, 30)), **ONLY_F32),
    gather("3d", -2, indexed((3, 9, 5), -2, (2, 4, 4)), **ON_GPU),
    gather("whole-rows", 1, whole_rows, **ONLY_BF16),
    gather("int32", 1, indexed((5, 9), 1, (4, 33), dtype=torch.int32), **ON_GPU),
    gather("0d", 0, indexed((), 0, ()), **ONLY_F32),
    gather("no-indices", 1, indexed((5, 9), 1, (5, 0)), **ONLY_F32),
    gather("special", 1, special, **ONLY_F32),
    gather("70001-rows", 1, indexed((70_001, 9), 1, (70_001, 3)), **ON_GPU),
]
for order, options in {"": {}, "-in-order": {"deterministic": True}}.items():
    usual = indexed((5, 9), 1, (4, 33), (4, 33))
    first = {"sanitize": True} if options else {"typical": True}
    CASES += [
        scatter_add(f"typical{order}", 1, usual, derivatives=2, **first, **options),
        *(
            scatter_add(label + order, dim, indexed(shape, dim, *others), **more, **options)
            for label, more, dim, shape, *others in [
                ("larger-src", ONLY_F32, 0, (9, 31), (33, 30), (34, 32)),
                ("one-place", ONLY_BF16, 0, (1,), (1025,), (1025,)),
                ("0d", ONLY_F32, 0, (), (), ()),
                ("no-indices", ONLY_F32, 1, (5, 9), (5, 0), (5, 0)),
                ("int32", ON_GPU, 1, (3, 9, 5), (2, 4, 4), (2, 4, 4), torch.int32),
                ("70001-rows", ON_GPU, 1, (70_001, 9), (70_001, 13), (70_001, 13)),
            ]
        ),
        # A float atomic flushes denormals, in torch too, but not on its CPU.
        scatter_add(
            f"special{order}", 1, special_terms, **ONLY_F32, **options, gpu_only=not options
        ),
    ]
