"""PyTorch's own samples, and the list of refused options in the docs."""

import inspect
import re
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

import hpclab
from hpclab.course.accuracy import first_error
from hpclab.runtime import watch
from tests.ops.case import Make
from tests.ops.opinfo import SHARED, Sample, namesake, samples

pytestmark = [
    pytest.mark.xdist_group("opinfo"),  # so that one process makes the samples
    pytest.mark.filterwarnings("ignore::UserWarning"),  # torch's, about its own odd samples
]

REFUSALS = TypeError, ValueError, IndexError, NotImplementedError
GUIDE = Path(__file__).parents[2] / "site_src" / "operators.md"


def documented():
    """(operator, argument, a value that is refused), from the guide's table."""
    section = GUIDE.read_text("utf-8").partition("## What is refused")[2].partition("\n## ")[0]
    for operators, options in re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.M):
        for name in re.findall(r"`(\w+)`", operators):
            for argument, value in re.findall(r"`(\w+)=(.*?)`", options):
                yield name, argument, value


LISTED = list(documented())


def refusal(sample):
    """The error, if there is one. Meta tensors go through every check, and compile nothing."""
    try:
        sample.to("meta").ours()
    except REFUSALS as error:
        return error
    return None


def accepted(name):
    return [sample for sample in samples()[name][0] if not refusal(sample)]


def tensors_of(*tree):
    return [each for each in tree_leaves(tree) if torch.is_tensor(each)]


def named(sample):
    return (
        inspect.signature(getattr(hpclab, sample.name))
        .bind(*sample.args, **sample.kwargs)
        .arguments
    )


def torchs_arguments(name):
    """From its signature, or for a built-in from its schemas. Some of those are TorchScript's."""
    if inspect.isfunction(namesake(name)) and name != "max_pool2d":
        return set(inspect.signature(namesake(name)).parameters)
    packet = getattr(torch.ops.aten, name)
    overloads = [getattr(packet, each) for each in packet.overloads()]
    names = {
        argument.name
        for each in overloads
        if torch._C._dispatch_has_kernel(each.name()) and torch.Tag.generated not in each.tags
        for argument in each._schema.arguments
    }
    return {"out" if each in ("values", "indices") else each for each in names - {"self"}}


def outcome(sample, call):
    """The results, the arguments as the call left them, and the gradients."""
    arguments = named(sample)
    data = {"running_mean", "running_var", *["weight"] * (sample.name == "cross_entropy")}
    floats = {k: x for k, x in arguments.items() if torch.is_tensor(x) and x.is_floating_point()}
    leaves = [x.requires_grad_() for key, x in floats.items() if key not in data]
    results = tensors_of(call(sample))
    tracked = [y for y in results if y.requires_grad]
    sent = [Make(torch.bfloat16, y.device).randn(*y.shape).to(y.dtype) for y in tracked]
    grads = torch.autograd.grad(tracked, leaves, sent, materialize_grads=True) if tracked else ()
    return [*results, *floats.values(), *grads]


def is_random(sample):
    given = named(sample)
    dropping = sample.name == "dropout" and given.get("training", True)
    return 0 < given.get("dropout_p", given.get("p", 0.5) if dropping else 0) < 1


def check(sample, device):
    """Against torch on the CPU, in float64. Not knowing the terms, it takes the largest value."""
    if sample.name == "topk":  # torch may then give any order
        sample = Sample("topk", (), named(sample) | {"sorted": True})
    ours = outcome(sample.to(device), Sample.ours)
    peers = outcome(sample.to("cpu"), Sample.torchs)
    exact = outcome(sample.to("cpu", torch.float64), Sample.torchs)
    for index, (mine, right, peer) in enumerate(zip(ours, exact, peers, strict=True)):
        sizes = right.detach().abs().double().nan_to_num(0, 0, 0)
        terms = 8 * (1 + sizes.max()) if sizes.numel() else None
        error = first_error(mine.cpu(), right, peer, terms, count=64)
        assert error is None, f"{sample}, tensor {index}: {error}"


def sharing_kernels(name, most):
    """The samples that `most` forward kernels serve, or the first one's. Compiling is the cost."""
    groups = {}
    for sample in accepted(name):
        with watch() as launches:
            sample.to("meta").ours()
        if not is_random(sample):
            groups.setdefault(frozenset(each.kernel for each in launches), []).append(sample)
    chosen, kernels = groups.pop(frozenset(), []), set()
    for needed, group in sorted(groups.items(), key=lambda item: -len(item[1])):
        if not kernels or len(kernels | needed) <= most:
            chosen, kernels = chosen + group, kernels | needed
    assert kernels
    return chosen


@pytest.mark.parametrize("name", SHARED)
def test_a_sample_has_torchs_shapes_or_is_refused_as_documented(name):
    listed = {argument for operator, argument, _ in LISTED if operator == name}
    assert accepted(name)
    for sample in samples()[name][0]:
        if error := refusal(sample):
            assert re.search(r"[`'](\w+)[`']", str(error))[1] in listed, f"{sample}: {error}"
        else:
            pair = sample.to("meta").ours(), sample.to("cpu").torchs()
            ours, theirs = ([(y.shape, y.dtype) for y in tensors_of(each)] for each in pair)
            assert ours == theirs, sample


@pytest.mark.parametrize("name", SHARED)
def test_what_torch_refuses_is_refused(name):
    for sample in samples()[name][1]:
        if all(x.dim() <= 64 for x in tensors_of(sample.args)):  # a limit of torch's alone
            with pytest.raises((*REFUSALS, hpclab.KernelError)):
                sample.ours()


@pytest.mark.parametrize("name", SHARED)
def test_each_argument_of_torchs_is_taken_or_listed(name):
    missing = torchs_arguments(name)
    missing -= set(inspect.signature(getattr(hpclab, name)).parameters)
    assert missing <= {argument for operator, argument, _ in LISTED if operator == name}


@pytest.mark.parametrize(("name", "argument", "value"), LISTED)
def test_what_is_listed_is_refused(name, argument, value):
    """The table's `x` is a float tensor."""
    given = named(max(accepted(name), key=lambda each: each.args[0].numel()))
    given[argument] = eval(value, {"torch": torch, "x": next(iter(tensors_of(given))).float()})
    error = refusal(Sample(name, (), given))
    assert re.search(f"[`']{argument}[`']", str(error)), error


@pytest.mark.parametrize("name", ["embedding", "gather", "matmul", "scatter_add", "softmax", "sum"])
def test_a_few_samples_on_the_emulator(name):
    for sample in sharing_kernels(name, 1):
        check(sample, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", SHARED)
def test_most_samples_on_a_gpu(name):
    for sample in sharing_kernels(name, 2):
        check(sample, "cuda")


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED)
def test_every_sample_on_the_emulator(name):
    for sample in accepted(name):
        if not is_random(sample):
            check(sample, "cpu")
