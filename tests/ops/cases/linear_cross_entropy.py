"""linear_cross_entropy."""

import torch
import torch.nn.functional as F

import hpclab
from tests.ops.case import FLOATS, INF, NAN, Case

F32, F16, BF16 = FLOATS


def loss_case(label, shape, loss=None, *, biased=False, weighted=False, change=None, **options):
    """`shape` is (*rows, features, classes). Every third label is ignored."""
    *rows, features, classes = shape
    loss = loss or {}
    made = {}  # the terms depend on the dtype, which float64 copies no longer show

    def inputs(make):
        made["dtype"] = make.dtype
        x = make.randn(*rows, features)
        w = make.randn(classes, features, scale=2 / max(features, 1) ** 0.5)
        target = make.integers(classes, *rows)
        target.view(-1)[2::3] = loss.get("ignore_index", -100)
        if change:
            change(x, target)
        return x, w, target, *[make.randn(classes)] * biased, *[make.positive(classes)] * weighted

    def extras(rest):
        return rest[0] if biased else None, rest[-1].detach() if weighted else None

    def operator(x, w, target, *rest):
        bias, weight = extras(rest)
        return hpclab.linear_cross_entropy(x, w, target, linear_bias=bias, weight=weight, **loss)

    def of_logits(logits, target, weight):
        wide = torch.promote_types(logits.dtype, F32)
        weight = weight if weight is None else weight.to(wide)
        result = F.cross_entropy(
            logits.to(wide).view(-1, classes), target.flatten(), weight, **loss
        )
        return result.view(target.shape) if loss.get("reduction") == "none" else result

    def reference(x, w, target, *rest):
        bias, weight = extras(rest)
        return of_logits(F.linear(x, w, bias), target, weight)

    def doubt(x, w, bias):
        """The logits, and how far off each may be, in units of float32's error."""
        logits = F.linear(x, w, bias)
        rounding = torch.finfo(made["dtype"]).eps / torch.finfo(F32).eps / 8
        return logits, F.linear(x.abs(), w.abs()) + (1 + logits.abs()) * (1 + rounding)

    def terms(x, w, target, *rest):
        bias, weight = extras(rest)
        logits, off = doubt(x, w, bias)
        each = (logits.softmax(-1) * off).sum(-1, keepdim=True) + off
        flat = torch.zeros_like(logits)
        # With equal logits the loss is log(classes) a row, so this has the reduction's own scale.
        scale = of_logits(flat, target, weight) / max(torch.tensor(classes).log().item(), 0.5)
        return scale * (each.mean(-1) if scale.dim() else each.mean())

    def gradient_terms(g, x, w, target, *rest):
        """The labels' part and the probabilities' part of the logits' gradient, which cancel."""
        bias, weight = extras(rest)
        logits, off = doubt(x, w, bias)
        with torch.enable_grad():
            flat = torch.zeros_like(logits, requires_grad=True)
            (labels,) = torch.autograd.grad(of_logits(flat, target, weight), flat, g)
        sizes = (labels.abs() + labels.abs().sum(-1, keepdim=True) * logits.softmax(-1)) * off
        sizes = sizes.nan_to_num(0, 0, 0).view(-1, classes)
        to_x, to_w = (
            (sizes @ w.abs()).view(x.shape),
            sizes.T @ x.abs().reshape(len(sizes), features),
        )
        return to_x, to_w, *[sizes.sum(0)] * biased, *[weight] * weighted

    settings = {"terms": terms, "gradient_terms": gradient_terms, "count": 16, "dtypes": (BF16,)}
    return Case(f"linear_cross_entropy-{label}", operator, reference, inputs, **settings | options)


def ignore_all(x, target):
    target.fill_(-100)


def special(x, target):
    x[0, 3], x[1, 7], x[3], x[4] = NAN, INF, -0.0, 1e-40


SMALL, CHUNKED = (7, 24, 40), (300, 24, 40)
NONE, SMOOTH = {"reduction": "none"}, {"label_smoothing": 0.2}
EVERYTHING = {"biased": True, "weighted": True}
ON_GPU = {"gpu_only": True}

CASES = [
    loss_case("typical", SMALL, typical=True, dtypes=FLOATS),
    loss_case("sequences", (2, 5, 24, 40), NONE, sanitize=True),
    loss_case("one-row", (24, 40), **ON_GPU),
    loss_case("special", SMALL, NONE, change=special),
    loss_case("a-class-ignored", SMALL, {"ignore_index": 3}),
    loss_case("no-features", (7, 0, 40), biased=True, **ON_GPU),
    loss_case("odd", (33, 31, 1025), SMOOTH, dtypes=(F32,), **EVERYTHING, **ON_GPU),
    loss_case("thin", (257, 64, 3), **EVERYTHING, **ON_GPU),
    loss_case("hopper", (300, 72, 136), NONE, target="sm_90", sanitize=True),
    loss_case("in-cluster", (3, 8, 8_256), NONE, target="sm_90", sanitize=True),
    loss_case("portable", (1025, 128, 50257), target="sm_80", **ON_GPU),
    loss_case("vocabulary", (1025, 128, 50257), SMOOTH, dtypes=(F16,), **ON_GPU),
    loss_case("llama", (600, 2048, 128256), **ON_GPU),
    loss_case("70001-rows", (70_001, 24, 40), **ON_GPU),
]
for reduction in "mean", "sum", "none":
    chosen = {"reduction": reduction}
    CASES += [
        loss_case(f"{reduction}-chunks", CHUNKED, chosen | SMOOTH, **EVERYTHING),
        loss_case(f"{reduction}-all-ignored", SMALL, chosen, change=ignore_all),
        loss_case(f"{reduction}-no-rows", (0, 24, 40), chosen),
    ]
