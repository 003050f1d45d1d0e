"""`quantize_model`, and the script that measures what it costs a real model."""

import hashlib
import json

import pytest
import torch
from torch import nn

import hpclab
from hpclab.course.lessons import find_lesson
from hpclab.nn import QuantizedLinear
from tests.nn.small_models import assert_close, decoder, patched, tokens

script = find_lesson("06").load("perplexity/measure.py")


def quantized_names(model):
    return [name for name, module in model.named_modules() if isinstance(module, QuantizedLinear)]


@pytest.mark.parametrize("patch_first", [False, True])
def test_a_tied_head_is_left_unless_asked_for(patch_first):
    model = decoder("meta")
    model.tie_weights()
    model = patched(model) if patch_first else model
    changes = hpclab.quantize_model(model, skip="*.0.mlp")
    assert quantized_names(model) == list(changes.replaced) and len(changes.replaced) == 11
    assert "shares its weight" in changes.left["lm_head"] and len(changes.left) == 4
    assert "lm_head" in hpclab.quantize_model(model, "int8", untie=True).replaced
    assert model.lm_head.scheme == "int8" and model.model.embed_tokens.weight.is_floating_point()
    assert "weights are gone" in hpclab.unpatch(model).left["lm_head"]


def test_what_is_left_and_why():
    with torch.device("meta"):
        twice, hooked = nn.Linear(8, 8), nn.Linear(8, 8)
        encoder = nn.TransformerEncoderLayer(8, 1, 8)
        model = nn.Sequential(twice, twice, hooked, nn.Linear(7, 8), encoder)
    hooked.register_forward_hook(print)
    changes = hpclab.quantize_model(model)
    assert list(changes.replaced) == ["0"] and model[0] is model[1] is not twice
    reasons = {"2": "hooks", "3": "two weights", "4.self_attn.out_proj": "subclass"}
    reasons |= dict.fromkeys(["4.linear1", "4.linear2"], "without calling it")
    assert changes.left.keys() == reasons.keys()
    assert all(words in changes.left[name] for name, words in reasons.items())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scheme": "int3"}, "'int3', not one of"),
        ({"group_size": 0}, "must be positive"),
        ({"scheme": "fp8", "group_size": 32}, "takes no `group_size`"),
        ({"skip": "head"}, "names no module"),
    ],
)
def test_bad_options_are_errors_and_not_reasons(options, words):
    model = nn.Sequential(nn.Linear(8, 8))
    with pytest.raises(ValueError, match=words):
        hpclab.quantize_model(model, **options)
    assert not quantized_names(model)


def test_a_lone_layer_cannot_be_replaced():
    with pytest.raises(TypeError, match="from_linear"):
        hpclab.quantize_model(nn.Linear(8, 8))


@torch.no_grad()
def test_a_quantized_decoder_and_its_state(device):
    model, ids = decoder(device, num_hidden_layers=1), tokens(device)
    ours, fresh = (
        patched(model),
        patched(decoder(device, num_hidden_layers=1, initializer_range=1.0)),
    )
    for each in ours, fresh:
        hpclab.quantize_model(each, "int4", group_size=32)
    fresh.load_state_dict(ours.state_dict())
    model.model, _ = script.with_rounding(model.model, {"scheme": "int4", "group_size": 32})
    assert_close(fresh(ids).logits, model(ids).logits)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * (n != "int4")) for n in script.SCHEMES],
)
@torch.no_grad()
def test_the_script_rounds_as_the_kernels_do(name):
    torch.manual_seed(0)
    linear, x = nn.Linear(576, 32), torch.randn(4, 576) ** 3
    linear.weight[0] = 0
    ours = QuantizedLinear.from_linear(linear, **script.SCHEMES[name])
    stand_in = script.Rounded(linear, **script.SCHEMES[name])
    assert torch.equal(ours.dequantize(), stand_in.weight)
    assert_close(ours(x), stand_in(x), 1e-5)


def test_the_result_is_that_of_the_scripts_text_and_schemes():
    data = json.loads(script.RESULT.read_text("utf-8"))
    text = script.TEXT.read_text("utf-8").encode()
    assert data["text_sha256"] == hashlib.sha256(text).hexdigest()
    assert {row["name"]: row["options"] for row in data["rows"][1:]} == script.SCHEMES
    assert len(find_lesson("06").load("perplexity/table.py").perplexities().rows) == 8
