"""A patched Llama learns as the unpatched one does, with each of torch's tools for training."""

import copy

import pytest
import torch

from hpclab.course.lessons import find_lesson
from hpclab.runtime import watch
from tests.nn.small_models import VOCABULARY, assert_close, decoder, gradients, patched, tokens

WAYS = ["plain", "autocast", "checkpointing", "compile"]


def batches(steps, rows, length):
    """Each token is three after the one before, but for one in ten: something to learn."""
    generator = torch.Generator().manual_seed(1)
    jumps = torch.randint(VOCABULARY, (steps, rows, length), generator=generator)
    is_regular = torch.rand(jumps.shape, generator=generator) < 0.9
    is_regular[..., 0] = False
    return jumps.masked_fill(is_regular, 3).cumsum(-1) % VOCABULARY


def losses(model, data, way, backend=None):
    model.train()
    if way == "checkpointing":
        model.gradient_checkpointing_enable()
    forward = torch.compile(model, fullgraph=True, backend=backend) if backend else model
    optimizer, found = torch.optim.AdamW(model.parameters(), 3e-3, fused=True), []
    for ids in data:
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=way == "autocast"):
            loss = forward(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.detach())
    return torch.stack(found)


def curves(model, data, way, backend):
    ours = losses(patched(model), data, way, backend if way == "compile" else None)
    return ours, losses(copy.deepcopy(model), data, way)


@pytest.mark.parametrize(
    "way",
    [pytest.param(w, marks=[pytest.mark.slow] * (w in ("autocast", "compile"))) for w in WAYS],
)
def test_a_few_steps_on_the_emulator(way):
    data = batches(1, 2, 8).expand(3, -1, -1)
    ours, theirs = curves(decoder(num_hidden_layers=1), data, way, "aot_eager")
    assert theirs[-1] < 0.9 * theirs[0]
    assert_close(ours, theirs, 5e-3 if way == "autocast" else 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("way", WAYS)
def test_two_hundred_steps(way):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "initializer_range": 0.02}
    ours, theirs = curves(decoder("cuda", **sizes), batches(200, 16, 64).cuda(), way, "inductor")
    assert theirs[-1] < 0.3 * theirs[0]
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0.02 if way == "autocast" else 0.002)


@pytest.mark.gpu
def test_checkpointing_repeats_dropout():
    model, ids, found = decoder("cuda", attention_dropout=0.5), tokens("cuda"), []
    for checkpoints in False, True:
        ours = patched(model).train()
        if checkpoints:
            ours.gradient_checkpointing_enable()
        torch.manual_seed(0)
        loss = ours(ids, labels=ids, use_cache=False).loss
        loss.backward()
        found.append(gradients(ours))
    assert_close(*found)
    assert abs(loss - model.eval()(ids, labels=ids).loss) > 1e-3


@pytest.mark.gpu
def test_no_kernel_of_a_patched_step_is_from_cublas_cudnn_or_flash_attention():
    lesson = find_lesson("07")
    times, step = lesson.load("ladders/kernel_times.py"), lesson.load("ladders/training.py").step
    model = decoder("cuda", hidden_size=128, intermediate_size=256).bfloat16().train()
    ours, ids = patched(model), tokens("cuda", 2, 256)

    def names(model, maker):
        kernels = times.kernel_times(lambda: step(model, ids))
        return {each["name"] for each in kernels if times.maker_of(each["name"]) == maker}

    assert names(model, "a library") and not names(model, "hpclab")
    assert not names(ours, "a library")
    with watch() as launches:  # what is not PyTorch's own must be one of these
        others = names(ours, "hpclab")
    launched = {times.short_name(launch.kernel.name) for launch in launches}
    assert set(map(times.short_name, others)) == launched
