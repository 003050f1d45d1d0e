"""Attention. Each dtype, head size and target is a kernel to compile, as is having a mask. So the
emulator's rows keep to heads of up to 32 (64 for Hopper's kernels), and leave the rest to the GPU.
"""

import itertools

import torch

import hpclab
from tests.ops import attention_model as model
from tests.ops.case import FLOATS, INF, NAN, Case

F32, F16, BF16 = FLOATS
_SETTINGS = {"dtypes", "typical", "gpu_only", "sanitize", "target", "derivatives", "deterministic"}


def _case(name, operator, dense, inputs, options, lse, rows=lambda x: x):
    """`rows` turns a dense [heads, rows, size] into the operator's layout, and back."""
    settings = {"dtypes": (BF16,)} | {k: options.pop(k) for k in _SETTINGS & options.keys()}

    def reference(*tensors):
        problem = dense(*tensors, **options)
        return (rows(problem.out()), problem.lse()) if lse else rows(problem.out())

    def terms(*tensors):
        of_out, of_lse = dense(*tensors, **options).terms()
        return (rows(of_out), of_lse)[: 1 + lse]

    def gradient_terms(to_out, *others):
        to_lse, tensors = others[:lse], others[lse:]
        found = dense(*tensors, **options).gradient_terms(rows(to_out), *to_lse)
        return (*map(rows, found[:3]), found[3])[: sum(x.is_floating_point() for x in tensors)]

    public_options = {key: value for key, value in options.items() if key != "kept"}
    return Case(
        name.removesuffix("-"),
        lambda *tensors: operator(*tensors, **public_options, return_lse=lse),
        reference,
        inputs,
        terms=terms,
        gradient_terms=gradient_terms,
        **settings,
    )


def batched(name, inputs, lse=False, **options):
    operator = hpclab.scaled_dot_product_attention
    name = f"scaled_dot_product_attention-{name}"
    return _case(name, operator, model.of_batch, inputs, options, lse)


def heads(queries, keys, size=32, *, batch=1, counts=(1, 1), value_size=None, boost=1.0):
    def inputs(make):
        return (
            make.randn(batch, counts[0], queries, size, scale=boost),
            make.randn(batch, counts[1], keys, size, scale=boost),
            make.randn(batch, counts[1], keys, value_size or size),
        )

    return inputs


def shaped(*shapes):
    return lambda make: tuple(make.randn(*shape) for shape in shapes)


def masked(inputs, mask):
    return lambda make: (*inputs(make), mask(make))


def with_blind_rows(make, queries=33, keys=70):
    """Rows 0, 17 and the last see nothing, and row 1 only the last key."""
    mask = make.mask(queries, keys)
    mask[[0, 1, 17, -1]] = False
    mask[1, -1] = True
    return mask


def with_infinities(make):
    return make.randn(33, 70).masked_fill(~with_blind_rows(make), -INF)


def as_transformers_masks(make):
    """Padding has the lowest finite number. Every row keeps a key."""
    padding = make.values(torch.arange(70) < torch.tensor([66, 3]).view(2, 1, 1, 1), torch.bool)
    return make.values(torch.zeros(2, 1, 1, 70)).masked_fill(padding, torch.finfo(make.dtype).min)


def far_from_zero(inputs, sign):
    """Every score is in the thousands, on one side of zero, and their differences are as usual."""

    def shifted(make):
        q, k, *others = inputs(make)
        q[..., 0], k[..., 0] = 128, sign * 128
        return q, k, *others

    return shifted


def rising(make, size=32, keys=200):
    """Scores that grow along the keys, so that each tile rescales the sums."""
    q, k, v = heads(17, keys, size)(make)
    q[..., 0], k[..., 0] = 4, make.values(torch.arange(keys) / 2)
    return q, k, v


def with_a_nan(make, size=32):
    q, k, v = heads(17, 33, size, counts=(2, 2))(make)
    q[0, 0, 3, 5] = NAN
    return q, k, v


GQA = {"enable_gqa": True}
CAUSAL = {"is_causal": True}
FROM_THE_END = {"is_causal": True, "alignment": "bottom_right"}
BOTH = {"dtypes": (F32, BF16)}
IN_ORDER = {"deterministic": True}
ON_GPU = {"gpu_only": True}

BATCHED = [
    batched(
        "", heads(19, 21, 16, batch=2, counts=(2, 1)), **CAUSAL, **GQA, dtypes=FLOATS, typical=True
    ),
    *(
        batched(f"{queries}x{keys}", heads(queries, keys), lse=True, **BOTH)
        for queries, keys in [(1, 1), (31, 33), (33, 31), (0, 5), (5, 0)]
    ),
    batched("1x1025", heads(1, 1025)),
    batched("1025x1", heads(1025, 1)),
    batched("no-batch", heads(3, 3, batch=0)),
    batched("no-heads", heads(3, 3, counts=(0, 0))),
    *(
        batched(f"{name}-{queries}x{keys}", heads(queries, keys), lse=True, **options)
        for queries, keys in [(33, 140), (140, 33)]
        for name, options in [
            ("causal", CAUSAL),
            ("bottom-right", FROM_THE_END),
            ("window", {"window": (20, 5)}),
        ]
    ),
    batched("causal-window", heads(200, 210), **FROM_THE_END, window=(64, None)),
    batched("window-of-one", heads(40, 40), window=(0, 0)),
    batched("huge-window", heads(9, 12), window=(2**62, 2**31)),
    batched("groups", heads(20, 40, batch=2, counts=(6, 2)), **GQA, **BOTH),
    batched("narrow-values", heads(20, 40, 24, value_size=8), **BOTH),
    batched("wide-values", heads(20, 40, 8, value_size=24), scale=0.7),
    batched("matrices", shaped((5, 8), (7, 8), (7, 8)), lse=True),
    batched("three-dimensions", shaped((3, 5, 8), (3, 7, 8), (3, 7, 8)), lse=True),
    batched("five-dimensions", shaped((2, 1, 2, 5, 8), (3, 1, 7, 8), (7, 8))),
    batched("one-query-head", shaped((2, 1, 5, 8), (2, 3, 7, 8), (1, 3, 7, 8))),
    batched("unlike-groups", shaped((1, 6, 5, 8), (1, 2, 7, 8), (1, 3, 7, 8)), **GQA),
    batched("large-logits", heads(33, 140, boost=30), lse=True, **BOTH),
    batched("high-logits", far_from_zero(heads(17, 70), 1), **CAUSAL, **BOTH),
    batched("low-logits", far_from_zero(heads(17, 70), -1), **CAUSAL, **BOTH),
    batched("rising-logits", rising, **BOTH),
    batched("nan", with_a_nan, derivatives=0, **BOTH),
    batched("blind-rows", masked(heads(33, 70), with_blind_rows), lse=True, sanitize=True),
    batched("mask-of-infinities", masked(heads(33, 70), with_infinities)),
    batched("padding-mask", masked(heads(9, 70, batch=2), as_transformers_masks)),
    *(
        batched(
            f"bias-{'x'.join(map(str, shape))}",
            masked(heads(9, 20, batch=2, counts=(2, 2)), lambda m, shape=shape: m.randn(*shape)),
        )
        for shape in [(2, 2, 9, 20), (2, 1, 20), (2, 1, 9, 1), (20,)]
    ),
    batched("float32-bias", masked(heads(9, 20), lambda m: m.randn(9, 20, dtype=F32)), **CAUSAL),
    batched(
        "bias-of-five-dimensions",
        masked(shaped(*[(2, 3, 1, 5, 8)] * 3), lambda make: make.randn(3, 1, 5, 5)),
    ),
    batched("negative-scale", heads(20, 70), scale=-0.5, **CAUSAL),
    batched("zero-scale", heads(20, 70), scale=0.0, **CAUSAL),
    batched("one-token", heads(1, 70, counts=(4, 2)), lse=True, **GQA, derivatives=0),
    batched("one-token-causal", heads(1, 70), **CAUSAL, derivatives=0),
    batched("one-token-window", heads(1, 70), **FROM_THE_END, window=(9, 0), derivatives=0),
    batched(
        "second-pass",
        heads(70, 140, counts=(4, 2)),
        **FROM_THE_END,
        **GQA,
        **IN_ORDER,
        sanitize=True,
    ),
    batched("second-pass-blind-rows", masked(heads(33, 70), with_blind_rows), **IN_ORDER),
    batched("second-pass-no-keys", heads(5, 0), **IN_ORDER),
]

WIDE = {"batch": 2, "counts": (4, 2)}
BATCHED += [
    *(
        batched(
            f"size-{size}-{target or 'native'}",
            heads(333, 401, size, **WIDE),
            lse=True,
            **FROM_THE_END,
            **GQA,
            **ON_GPU,
            dtypes=(dtype,),
            target=target,
        )
        for size, dtype, target in [
            (64, F16, None),
            (72, BF16, None),
            (128, BF16, None),
            (136, F16, None),
            (256, BF16, None),
            (120, F32, None),
            (128, F16, "sm_80"),
            (256, F16, "sm_75"),
            (64, BF16, "sm_75"),
        ]
    ),
    batched("1025-second-pass", heads(1025, 1100, 128, **WIDE), **GQA, **IN_ORDER, **ON_GPU),
    batched("1025", heads(1025, 1025, 128, counts=(2, 2)), **ON_GPU),
    batched("1025-large-logits", heads(1025, 1025, 128, boost=8), **CAUSAL, **ON_GPU),
    batched(
        "1025-bias",
        masked(heads(300, 1025, 128, **WIDE), lambda make: make.randn(4, 300, 1025)),
        **GQA,
        **ON_GPU,
    ),
    batched("70000-batches", heads(2, 3, 8, batch=70_000), **ON_GPU),
    batched("70000-heads", heads(2, 3, 8, counts=(70_000, 70_000)), **ON_GPU),
]


def packed(name, queries, keys=None, *, size=16, margins=(0, 0), lse=False, **options):
    """`margins` are tokens before the first sequence and after the last."""
    keys = queries if keys is None else keys

    def inputs(make):
        offsets = [list(itertools.accumulate(x, initial=margins[0])) for x in (queries, keys)]
        query_rows, key_rows = (each[-1] + margins[1] for each in offsets)
        shapes = (query_rows, 4, size), (key_rows, 2, size), (key_rows, 2, size)
        return *shaped(*shapes)(make), *(make.values(each, torch.int32) for each in offsets)

    def operator(*tensors, **others):
        longest = max([0, *queries]), max([0, *keys])
        return hpclab.varlen_attention(*tensors, *longest, **others)

    name, rows = f"varlen_attention-{name}", lambda x: x.transpose(0, 1)
    return _case(name, operator, model.of_packed, inputs, options, lse, rows)


PACKED = [
    packed("", [5, 0, 18], **CAUSAL, dtypes=FLOATS, typical=True),
    packed("unlike-lengths", [0, 33, 1, 7, 0], [4, 70, 0, 3, 0], lse=True, **BOTH),
    packed("top-left", [33, 5], [7, 40], **CAUSAL),
    packed("bottom-right", [33, 5], [7, 40], lse=True, **FROM_THE_END, window=(9, 0), scale=0.4),
    packed("margins", [5, 17], margins=(3, 20), lse=True, **BOTH),
    packed("second-pass", [0, 33, 1, 7], [4, 70, 0, 3], margins=(2, 2), **CAUSAL, **IN_ORDER),
    packed("all-empty", [0, 0]),
    packed("no-sequence", [], margins=(0, 3), lse=True),
    packed("long", [1025, 0, 129, 1, 511], size=128, **CAUSAL, **ON_GPU),
]


def as_a_model_has_them(tokens, size):
    """Slices of one [batch, tokens, heads, size] projection."""

    def inputs(make):
        projected = make.randn(2, tokens, 4, size).transpose(1, 2)
        return projected[:, :2], projected[:, 2:3], projected[:, 3:]

    return inputs


def on_either_kernel(target, size, dtype, **where):
    """What Hopper's kernels take. Their tiles have 128 keys, and 128 or 192 queries."""
    common = {"target": target, "dtypes": (dtype,), "lse": True, **where}
    label = f"{size}-{str(dtype).removeprefix('torch.')}-{target}"

    def one(name, inputs, **options):
        return batched(f"{name}-{label}", inputs, **common | options)

    def many(name, *lengths, **options):
        return packed(f"{name}-{label}", *lengths, size=size, **common | options)

    def shared_keys(make):
        q, k, v = heads(9, 130, size, batch=3)(make)
        return q, k[:1], v[:1]

    checked = {"sanitize": target == "sm_90" and dtype == BF16}
    several = {"batch": 3, "counts": (6, 2)}
    return [
        one("jobs", heads(20, 140, size, batch=3, counts=(2, 1)), **FROM_THE_END, **GQA, **checked),
        one("blind-rows", heads(210, 9, size), **FROM_THE_END),
        one("unseen-keys", heads(33, 140, size), **CAUSAL),
        one("strided", as_a_model_has_them(17, size), **GQA),
        one("huge-logits", heads(17, 140, size, boost=30)),
        one("rising-logits", lambda make: rising(make, size, 300)),
        many("edges", [0, 17, 1], [4, 129, 0], margins=(3, 20), **FROM_THE_END, **checked),
        one("1x1", heads(1, 1, size), **ON_GPU),
        one("nan", lambda make: with_a_nan(make, size), derivatives=0, **ON_GPU),
        one("high-logits", far_from_zero(heads(200, 300, size), 1), **CAUSAL, **ON_GPU),
        one("low-logits", far_from_zero(heads(200, 300, size), -1), **CAUSAL, **ON_GPU),
        one("shared-keys", shared_keys, scale=0.3, **ON_GPU),
        one("whole-tiles", heads(384, 384, size), **CAUSAL, **ON_GPU),
        one("waves", heads(1537, 1100, size, **several), **GQA, **ON_GPU),
        one("causal-waves", heads(1537, 1665, size, **several), **FROM_THE_END, **GQA, **ON_GPU),
        one(
            "three-consumers",
            heads(400, 1100, size, batch=2, counts=(24, 3)),
            **CAUSAL,
            **GQA,
            **ON_GPU,
        ),
        many("long", [1025, 0, 128, 1, 511], [700, 5, 256, 0, 1000], **CAUSAL, **ON_GPU),
        many("short", [n % 23 for n in range(100)], **ON_GPU),
    ]


EITHER = [
    case
    for target in ("sm_80", "sm_90")
    for case in (
        *on_either_kernel(target, 64, BF16),
        *on_either_kernel(target, 128, F16 if target == "sm_80" else BF16, **ON_GPU),
        *(on_either_kernel(target, 128, F16, **ON_GPU) if target == "sm_90" else ()),
    )
]


def cached(name, lengths, capacity, size=32, *, counts=(4, 2), tokens=1, page=0, **options):
    """Unless the case is typical, all that no sequence uses is NaN, or a page that is not there."""
    lse, boost = options.pop("lse", False), options.pop("boost", 1.0)
    integers, batch = options.pop("integers", torch.int32), len(lengths)
    poisoned = not options.get("typical")

    def inputs(make):
        q, k, v = heads(tokens, capacity, size, batch=batch, counts=counts, boost=boost)(make)
        ends = make.values(torch.tensor(lengths, dtype=integers), integers)
        unused = (torch.arange(capacity, device=make.device) >= ends[:, None]) & poisoned
        k, v = (x.masked_fill(unused[:, None, :, None], NAN) for x in (k, v))
        if not page:
            return q, k, v, ends
        order = torch.randperm(batch * capacity // page, generator=torch.Generator().manual_seed(0))
        table = make.values(order.argsort().view(batch, -1), integers)
        k, v = (x.transpose(1, 2).reshape(-1, page, counts[1], size)[order] for x in (k, v))
        table = table.masked_fill(unused[:, ::page], -(2**31))
        return q, k.transpose(1, 2), v.transpose(1, 2), ends, table

    def operator(q, k, v, ends, table=None, **others):
        return hpclab.decode_attention(q, k, v, ends, page_table=table, **others)

    options["derivatives"] = 0
    return _case(f"decode_attention-{name}", operator, model.of_cache, inputs, options, lse)


RAGGED = [0, 1, 15, 16, 17, 33, 129, 144]
LONG = [8192, 1025, 0, 4000]
CACHED = [
    cached("", [9, 20], 24, page=8, dtypes=FLOATS, typical=True),
    cached("ragged", RAGGED, 144, lse=True),
    cached("ragged-pages", RAGGED, 144, page=16, lse=True, **BOTH),
    cached("odd-pages", [50, 7], 51, 24, page=3, integers=torch.int64),
    cached("pages-of-one", [20, 7], 20, 8, page=1, scale=-0.7),
    cached("splits", [1025], 1100, counts=(3, 1), lse=True, sanitize=True),
    cached("idle-splits", [20, 0], 640, counts=(2, 1), page=64, lse=True, **BOTH),
    cached("cuda-cores", [9, 20], 24, page=8, dtypes=(F32,), sanitize=True),
    cached("large-logits", [300], 300, counts=(2, 1), page=30, boost=30, lse=True, **BOTH),
    cached("large-group", [40], 40, counts=(19, 1), page=8, **BOTH),
    cached("several-tokens", [34, 2, 0], 40, counts=(6, 2), tokens=3, page=8, lse=True, **BOTH),
    cached("no-batch", [], 8),
    cached("no-tokens", [3], 8, tokens=0),
    cached("no-capacity", [0], 0, lse=True),
    cached("size-200", [70], 70, 200, counts=(2, 1)),
    *(
        cached(
            f"size-{size}-group-{group}-{target or 'native'}",
            LONG,
            8192,
            size,
            counts=(2 * group, 2),
            page=page,
            lse=True,
            dtypes=(dtype,),
            target=target,
            **ON_GPU,
        )
        for size, group, page, dtype, target in [
            (64, 1, 0, F16, None),
            (88, 7, 256, BF16, None),
            (128, 4, 0, BF16, None),
            (128, 16, 16, BF16, None),
            (184, 2, 0, F16, None),
            (256, 8, 16, BF16, None),
            (128, 1, 0, F32, None),
            (256, 4, 16, F32, None),
            (128, 8, 0, F16, "sm_80"),
            (256, 8, 0, F16, "sm_75"),
            (128, 4, 16, BF16, "sm_75"),
        ]
    ),
    cached("70000-sequences", [n % 4 for n in range(70_000)], 3, 8, counts=(1, 1), **ON_GPU),
]

CASES = [*BATCHED, *PACKED, *EITHER, *CACHED]
