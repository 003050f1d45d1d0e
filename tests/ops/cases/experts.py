"""moe_gate, moe_permute and moe_unpermute."""

import torch

import hpclab
from tests.ops.case import FLOATS, INF, NAN, Case
from tests.ops.cases.indexing import ON_GPU, ONLY_BF16, linear_case

F32, F16, BF16 = FLOATS


def gate(label, shape, k, normalize=True, **options):
    def inputs(make):
        """No two logits of a token are equal, since torch may order those either way."""
        return (make.values(make.randn(*shape, dtype=F32).argsort(-1) / 4),)

    def reference(logits):
        values, experts = logits.softmax(-1, torch.promote_types(logits.dtype, F32)).topk(k)
        return values / values.sum(-1, keepdim=True) if normalize else values, experts

    return Case(
        f"moe_gate-{label}",
        lambda logits: hpclab.moe_gate(logits, k, normalize=normalize),
        reference,
        inputs,
        gradient_terms=lambda grad, logits: grad.abs().sum(-1, keepdim=True),
        count=shape[-1],
        **options,
    )


def sorted_choices(experts, count):
    order = experts.flatten().argsort(stable=True)
    offs = experts.flatten().bincount(minlength=count).cumsum(0).int()
    return order, offs, order.argsort().view(experts.shape)


def choices(make, tokens, k, count):
    """The first expert and the last get no tokens, if there are others."""
    return 1 + make.integers(count - 2, tokens, k) if count > 2 else make.integers(count, tokens, k)


def permute(label, tokens, features, k, count, **options):
    def reference(x, experts):
        order, offs, places = sorted_choices(experts, count)
        return x[order // k], offs, places

    def gradient_terms(grad, x, experts):
        return grad.abs()[sorted_choices(experts, count)[2]].sum(1)

    return Case(
        f"moe_permute-{label}",
        lambda x, experts: hpclab.moe_permute(x, experts, count),
        reference,
        lambda make: (make.randn(tokens, features), choices(make, tokens, k, count)),
        gradient_terms=gradient_terms,
        **options,
    )


def unpermute(label, tokens, features, k, count, weighted=True, first=(), **options):
    """The places come from the experts, so that they are a permutation in every view."""

    def inputs(make):
        rows = make.randn(tokens * k, features)
        rows.view(-1)[: len(first)] = make.values(first)
        return rows, choices(make, tokens, k, count), make.randn(tokens, k)

    def operator(rows, experts, weights):
        places = hpclab.moe_permute(weights, experts, count)[2]
        return hpclab.moe_unpermute(rows, places, weights if weighted else None)

    def reference(rows, experts, weights):
        terms = rows.to(torch.promote_types(rows.dtype, F32))[sorted_choices(experts, count)[2]]
        return (terms * weights[..., None] if weighted else terms).sum(1).to(rows.dtype)

    return linear_case(f"moe_unpermute-{label}", operator, reference, inputs, **options)


CASES = [
    gate("typical", (7, 8), 2, typical=True),
    gate("plain", (2, 7, 8), 2, normalize=False, dtypes=(F32,)),
    gate("no-tokens", (0, 8), 2, **ONLY_BF16),
    gate("many", (1025, 64), 8, **ON_GPU),
    permute("typical", 7, 24, 2, 6, typical=True, derivatives=2),
    unpermute("typical", 7, 24, 2, 6, typical=True),
    unpermute("unweighted", 7, 24, 2, 6, weighted=False, **ONLY_BF16),
    unpermute("special", 7, 24, 2, 6, first=(NAN, INF, -INF, -0.0, 1e-40), **ONLY_BF16),
]
for case in permute, unpermute:
    CASES += [
        case("odd", 33, 131, 3, 5, **ONLY_BF16),
        case("one-expert", 300, 24, 1, 1, **ONLY_BF16),
        case("no-tokens", 0, 24, 2, 6, **ONLY_BF16),
        case("no-features", 7, 0, 2, 6, **ONLY_BF16),
        case("wide", 1025, 4104, 8, 600, **ON_GPU),
        case("70001-tokens", 70_001, 8, 2, 8, **ON_GPU),
    ]
