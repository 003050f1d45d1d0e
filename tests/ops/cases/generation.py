"""The operators of a decoding step: `rms_norm_linear`, `rope_and_cache` and `sample`."""

from functools import partial

import torch
from torch.nn import functional

import hpclab
from tests.ops.case import FLOATS, INF, Case
from tests.ops.cases.rope import rotated

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
EPS = 1e-5


def normed_product(x, norm_weight, weight, bias=None, *, gated):
    y = functional.linear(functional.rms_norm(x, x.shape[-1:], norm_weight, EPS), weight, bias)
    return functional.silu(y[..., : y.shape[-1] // 2]) * y.chunk(2, -1)[1] if gated else y


def rms_norm_linear(shape, n, gated=False, bias=False, dtypes=(F32,), label=None, **options):
    k = shape[-1]

    def inputs(make):
        weight = make.randn(n, k, scale=max(k, 1) ** -0.5)
        return make.randn(*shape, scale=3), make.randn(k), weight, *[make.randn(n)] * bias

    def terms(*tensors):
        return 3 * normed_product(*(each.abs() for each in tensors), gated=gated)

    def gradient_terms(grad, *tensors):
        """The norm's gradient cancels along a row, so the largest term bounds them all."""
        with torch.enable_grad():
            leaves = [each.abs().requires_grad_() for each in tensors]
            sizes = torch.autograd.grad(terms(*leaves), leaves, grad.abs())
        return [size.abs().max().expand(size.shape) for size in sizes]

    label = label or f"{'x'.join(map(str, shape))}-to-{n}" + "-gated" * gated + "-bias" * bias
    return Case(
        f"rms_norm_linear-{label}",
        partial(hpclab.rms_norm_linear, eps=EPS, gated=gated),
        partial(normed_product, gated=gated),
        inputs,
        dtypes,
        terms,
        gradient_terms,
        k,
        **{"derivatives": 0} | options,
    )


def cached_by_hpclab(q, k, v, cos, sin, key_cache, value_cache, lengths, *more, **options):
    """The operator on copies of the caches, which it returns too."""
    caches = [copy_of(cache) for cache in (key_cache, value_cache)]
    named = dict(zip(options.pop("names"), more, strict=True))
    q = hpclab.rope_and_cache(q, k, v, cos, sin, *caches, lengths, eps=EPS, **named, **options)
    return q, *caches


def copy_of(value):
    """Of a tensor or a CuPy array. The operator has to refuse anything else itself."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    return value.copy() if hasattr(value, "copy") else value


def cached_by_torch(q, k, v, cos, sin, key_cache, value_cache, lengths, *more, **options):
    named = dict(zip(options.pop("names"), more, strict=True))
    dtype, tokens = key_cache.dtype, q.shape[2]
    positions = lengths[:, None] + torch.arange(-tokens, 0, device=q.device)

    def turned(x, norm):
        x = x.to(torch.promote_types(dtype, F32))
        if norm is not None:
            x = functional.rms_norm(x, norm.shape, norm.to(x.dtype), EPS)
        rows = positions.clamp(min=0)
        return rotated(x, cos[rows], sin[rows], **options).to(dtype)

    q, k = turned(q, named.get("query_norm")), turned(k, named.get("key_norm"))
    key_cache, value_cache = key_cache.clone(), value_cache.clone()
    sequences, new = (positions >= 0).nonzero(as_tuple=True)
    pages, rows = sequences, positions[sequences, new]
    if "page_table" in named:
        page_size = key_cache.shape[2]
        pages, rows = named["page_table"][sequences, rows // page_size], rows % page_size
    key_cache[pages, :, rows] = k[sequences, :, new]
    value_cache[pages, :, rows] = v[sequences, :, new].to(dtype)
    return q.where(positions[:, None, :, None] >= 0, 0), key_cache, value_cache


def rope_and_cache(label, lengths, heads, tokens, size, **options):
    """`heads` counts those of the queries and those of the keys."""
    columns, page_size = options.pop("columns", size), options.pop("page_size", None)
    normed, table_dtype = options.pop("normed", False), options.pop("table_dtype", None)
    batch, capacity = len(lengths), max(lengths, default=0)
    names = ["page_table"] * bool(page_size) + ["query_norm", "key_norm"] * normed

    def inputs(make):
        fused = make.randn(batch, tokens, heads[0] + 2 * heads[1], size).transpose(1, 2)
        tables = [make.randn(capacity, columns, dtype=table_dtype) for _ in range(2)]
        more, pages, rows = [], batch, capacity
        if page_size:
            each = -(-capacity // page_size)
            pages, rows = batch * each, page_size
            order = torch.randperm(pages, generator=torch.Generator().manual_seed(0))
            more.append(make.values(order.view(batch, each), torch.int32))
        more += [make.randn(size) for _ in range(2 * normed)]
        caches = [make.randn(pages, heads[1], rows, size) for _ in range(2)]
        counts = make.values(lengths, torch.int64)
        return *fused.split([*heads, heads[1]], 1), *tables, *caches, counts, *more

    settings = {"names": names, "interleaved": options.pop("interleaved", False)}

    def terms(*tensors):
        return cached_by_torch(*(each.abs() for each in tensors), **settings, sign=1)

    functions = (partial(each, **settings) for each in (cached_by_hpclab, cached_by_torch))
    options = {"dtypes": (F32,), "terms": terms, "count": size, "derivatives": 0} | options
    return Case(f"rope_and_cache-{label}", *functions, inputs, **options)


def sample(label, inputs, dtypes=(F32,), **options):
    """Settings that leave one token to draw. test_sample.py tests the distribution."""
    names = ("temperature", "top_k", "top_p")
    settings = {name: options.pop(name) for name in names if name in options}
    functions = partial(hpclab.sample, **settings), lambda logits: logits.argmax(-1)
    return Case(f"sample-{label}", *functions, inputs, dtypes, derivatives=0, **options)


def logits(*shape):
    return lambda make: (make.randn(*shape),)


def one_allowed(make):
    """All are -inf but one, which is very low, and comes late."""
    return (make.values(torch.full((2, 2500), -INF).index_fill(1, torch.tensor(2400), -1e30)),)


CASES = [
    rms_norm_linear((1, 1, 264), 14, True, True, FLOATS, label="typical", typical=True),
    rms_norm_linear((1, 2312), 33, dtypes=(BF16,), sanitize=True),
    rms_norm_linear((1025,), 31, bias=True),
    rms_norm_linear((1, 1), 1),
    rms_norm_linear((1, 31), 2, gated=True),
    rms_norm_linear((1, 8), 0),
    rms_norm_linear((0, 8), 4, gated=True),
    rms_norm_linear((1, 0), 4, bias=True),
    rms_norm_linear((2, 3, 40), 14, gated=True, bias=True, derivatives=1),
    rms_norm_linear((1, 40), 14, derivatives=1),
    rms_norm_linear((1, 2048), 16384, gated=True, dtypes=(BF16,), gpu_only=True),
    rms_norm_linear((1, 576), 140_001, dtypes=(BF16,), gpu_only=True),
    rope_and_cache("typical", [7, 3], (4, 2), 2, 16, normed=True, dtypes=FLOATS, typical=True),
    rope_and_cache("float32-tables", [9], (4, 1), 1, 64, table_dtype=F32, dtypes=(BF16,)),
    rope_and_cache("paged", [23, 9, 12], (3, 1), 9, 80, page_size=6, sanitize=True),
    rope_and_cache("interleaved", [33], (1, 1), 31, 130, interleaved=True, normed=True),
    rope_and_cache("some-columns", [5, 4], (2, 2), 1, 24, columns=6),
    rope_and_cache("padding", [6, 2, 0], (2, 1), 5, 8, page_size=4),
    rope_and_cache("one-pair", [1], (1, 1), 1, 2),
    rope_and_cache("no-sequence", [], (2, 1), 1, 8),
    rope_and_cache("no-token", [3], (2, 1), 0, 8),
    rope_and_cache("many-sequences", [2] * 70_001, (2, 1), 1, 8, gpu_only=True),
    sample("typical", logits(3, 50), FLOATS, top_p=1e-6, temperature=0.7, typical=True),
    sample("greedy", logits(2, 3, 50), temperature=0),
    sample("cold", logits(2, 33), temperature=1e-60),
    sample("top-1", logits(5, 40), top_k=1),
    sample("top-k-and-p", logits(2, 3, 31), top_k=6, top_p=1e-60),
    sample("wide", logits(1025), top_p=1e-6, sanitize=True),
    sample("one-allowed", one_allowed, temperature=INF),
    sample("all-equal", lambda make: (make.values(torch.ones(2, 100)),), top_p=0.005),
    sample("one-token", logits(3, 1), top_k=5),
    sample("no-row", logits(0, 5), top_k=2),
    sample("vocabulary", logits(4, 128_256), (BF16,), top_p=1e-6, gpu_only=True),
    sample("over-a-million", logits(2, 3_000_001), top_p=1e-7, gpu_only=True),
    sample("many-rows", logits(70_001, 8), top_p=0.1, gpu_only=True),
]
