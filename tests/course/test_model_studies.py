"""Lesson 07's whole models: their checks, their fingerprints, and how kernels are told apart."""

import copy

import pytest
import torch

import hpclab
from hpclab.course import fingerprints, recordings
from hpclab.course.checking import WrongResultError
from hpclab.course.lessons import find_lesson
from hpclab.runtime import watch

LESSON, META = find_lesson("07"), torch.device("meta")
training, resnet, times = (
    LESSON.load(f"ladders/{name}.py") for name in ("training", "resnet", "kernel_times")
)


def test_the_plan_of_the_training_step_has_the_sources_of_the_real_one():
    model, tokens = training.model_and_tokens(META, num_hidden_layers=1)
    hpclab.patch(model)
    with watch() as launches:
        with torch.no_grad():
            model(tokens, labels=tokens)
        model(tokens, labels=tokens).loss.backward()
    planned = fingerprints.yardstick_launches(training.LLAMA_TRAINING.yardstick[0])
    sources = {each.kernel.source.name for each in planned}
    assert {each.kernel.source.name for each in launches} <= sources
    assert any(name.endswith("accumulate.cu") for name in sources)


def test_the_distance_of_two_steps():
    loss, grad = torch.tensor(10.0), torch.tensor([3.0, 4.0])
    assert training.distance((loss, grad, grad), (loss, grad, grad)) == 0
    assert training.distance((loss + 1, grad), (loss, grad)) == 0.1
    assert training.distance((loss, grad + torch.tensor([1.0, 0.0])), (loss, grad)) == 0.2
    assert not training.distance((loss, grad * torch.nan), (loss, grad)) <= 1


def test_it_is_resnet_50_and_each_convolution_takes_in_all_that_follows():
    model = resnet.resnet50(META)
    assert sum(each.numel() for each in model.parameters()) == 25_557_032
    kinds = [type(each).__name__ for each in hpclab.fuse_for_inference(model).children()]
    assert kinds.count("FusedConvolution") == 53 and len(kinds) == 53 + 4


def test_the_check_fails_a_resnet_that_lacks_a_bias():
    model = resnet.resnet50(torch.device("cpu"))[:5]
    (x,), wrong = resnet.images((3, 16, 16), torch.device("cpu")), copy.deepcopy(model)
    resnet.check(wrong, model, x)
    wrong[1].bias.zero_()
    with pytest.raises(WrongResultError):
        resnet.check(wrong, model, x)


@pytest.mark.parametrize("name", ["llama_training", "resnet"])
def test_recorded_kernels_are_torchs_and_its_libraries_first_and_none_of_those_last(name):
    first, *_, last = recordings.load(LESSON, name).data["data"]
    before, after = ({times.maker_of(k["name"]) for k in s["kernels"]} for s in (first, last))
    assert before == {"PyTorch", "a library"}
    assert "hpclab" in after and "a library" not in after


def test_the_pictures_and_tables():
    pictures = LESSON.load("pictures/models.py")
    stages, forms = (recordings.load(LESSON, n).data["data"] for n in ("llama_training", "resnet"))
    assert "+ attention: gemm" in pictures.training_step(stages, "").alt
    assert "fused: " in pictures.inference(forms, "").alt
    assert ", 0 are from cuBLAS" in pictures.kernels(stages[-1], "").note
    rivals = [row[1] for row in pictures.beside_peers().rows]
    assert rivals == ["PyTorch", "torch.compile", "hpclab"] * 2
