"""Real weights on the emulator. They are downloaded from the Hugging Face Hub."""

import copy

import pytest
import torch

import hpclab
from hpclab.runtime import watch
from tests.nn.small_models import assert_close, patched

pytestmark = pytest.mark.slow

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smollm(dtype, **changes):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=dtype, **changes)


def encoded(*texts):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM, padding_side="left")
    return tokenizer, tokenizer(texts, padding=True, return_tensors="pt")


@torch.no_grad()
def test_all_of_smollm_answers_as_it_did():
    """In bfloat16, it may be twice as far from float32's logits as the unpatched model is."""
    model, (tokenizer, batch) = smollm(torch.bfloat16), encoded("One, two, three,")
    ours, theirs, exact = (
        each(**batch).logits.float()
        for each in (patched(model), model, copy.deepcopy(model).float())
    )
    assert (ours - exact).norm() < 2 * (theirs - exact).norm()
    assert tokenizer.decode(ours[0, -1].argmax()) == " four"


@torch.no_grad()
def test_two_layers_of_smollm_with_padding_and_a_cache():
    model = smollm(torch.float32, num_hidden_layers=2)
    ours, (_, batch) = (
        patched(model),
        encoded("The capital of France is", "Hi there"),
    )
    ids, mask = batch.input_ids, batch.attention_mask
    assert not mask.all()
    prompt = ours(ids[:, :-1], mask[:, :-1])
    last = ours(ids[:, -1:], mask, past_key_values=prompt.past_key_values)
    logits = torch.cat([prompt.logits, last.logits], 1)
    assert_close(logits[mask == 1], model(ids, mask).logits[mask == 1], 1e-5)


@pytest.mark.parametrize("change", [patched, hpclab.fuse_for_inference])
@torch.no_grad()
def test_resnet18_names_the_same_classes(change):
    import timm
    from matplotlib import cbook, image

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    photo = torch.tensor(image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    x = torch.nn.functional.adaptive_avg_pool2d(photo.permute(2, 0, 1)[None] / 255, 64)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    x = (x - mean) / std
    with watch() as launches:
        ours, theirs = change(model)(x), model(x)
    assert_close(ours, theirs)
    assert torch.equal(ours.topk(5).indices, theirs.topk(5).indices)
    assert len(launches) >= 23  # 20 convolutions, two poolings and the classifier
