"""Lesson 07's decoding loop gives transformers' logits and tokens."""

import copy

import pytest
import torch

import hpclab
from hpclab.course.lessons import find_lesson
from hpclab.runtime import watch

transformers = pytest.importorskip("transformers")
generation = find_lesson("07").load("generation.py")

TINY = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "eos_token_id": None,
}


def tiny(device, dtype=torch.float32, kind="Llama", **changes):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**TINY | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for parameter in model.requires_grad_(False).parameters():
        if parameter.dim() == 1:  # norms start as ones and biases as zeros, which would hide them
            parameter.add_(0.3 * torch.randn_like(parameter))
    return model.to(device)


def tokens_of(device, *shape):
    return torch.randint(96, shape, generator=torch.Generator().manual_seed(1)).to(device)


def step_by_step(model, tokens, prompt):
    """The logits after the prompt, and after each further token."""
    decoder = generation.Decoder(model, *tokens.shape)
    logits = [decoder(tokens[:, :prompt], is_prompt=True)]
    return torch.stack(logits + [decoder(each) for each in tokens[:, prompt:].split(1, 1)], 1)


def assert_as_accurate(model, tokens, prompt, peer=None):
    """Within twice the error of transformers' own arithmetic in the model's dtype."""
    peer = peer or model
    exact = copy.deepcopy(peer).double()(tokens).logits[:, prompt - 1 :]
    allowed = 2 * (peer(tokens).logits[:, prompt - 1 :] - exact).norm() + 1e-6 * exact.norm()
    assert (step_by_step(model, tokens, prompt) - exact).norm() <= allowed


@pytest.mark.parametrize(
    ("kind", "batch", "changes"),
    [("Qwen2", 1, {}), ("Llama", 2, {"attention_bias": True, "mlp_bias": True, "head_dim": 24})],
)
def test_the_logits_are_transformers(device, kind, batch, changes):
    model = tiny(device, torch.bfloat16, kind, **changes)
    assert_as_accurate(model, tokens_of(device, batch, 7), 5)


def test_greedy_tokens_are_transformers(device):
    model, prompt = tiny(device), tokens_of(device, 1, 5)
    count = 5 if device.type == "cpu" else 40
    theirs = model.generate(prompt, max_new_tokens=count, do_sample=False)[:, 5:]
    assert len(theirs.unique()) > 2
    assert torch.equal(generation.generate(model, prompt, count), theirs)


@pytest.mark.parametrize("symmetric", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_quantized_model(device, symmetric):
    """Against transformers on the weights that the codes stand for."""
    model, peer = (tiny(device, torch.bfloat16, "Qwen2", hidden_size=128) for _ in range(2))
    hpclab.quantize_model(model, "int4", symmetric=symmetric)
    modules = model.named_modules()
    layers = {name: each for name, each in modules if isinstance(each, hpclab.nn.QuantizedLinear)}
    assert len(layers) >= 14
    for name, layer in layers.items():
        peer.get_submodule(name).weight.copy_(layer.dequantize())
    assert_as_accurate(model, tokens_of(device, 1, 5), 3, peer)


def test_a_layer_of_a_step_is_six_overlapped_launches():
    def launches(layers):
        model = tiny("meta", torch.bfloat16, num_hidden_layers=layers)
        decoder = generation.Decoder(model, 1, 128)  # a longer cache is split, which adds one
        with hpclab.target("sm_90"), watch() as seen:
            decoder(tokens_of("meta", 1, 1))
        return [launch.overlap for launch in seen]

    assert (len(launches(2)) - len(launches(1)), sum(launches(2)) - sum(launches(1))) == (6, 6)


@pytest.mark.gpu
def test_each_replay_of_the_graph_draws_anew():
    model, prompt = tiny("cuda"), tokens_of("cuda", 1, 5)

    def drawn(seed):
        torch.manual_seed(seed)
        return generation.generate(model, prompt, 60, temperature=1e4, top_k=90, top_p=0.95)

    assert len(drawn(0).unique()) > 30
    assert torch.equal(drawn(0), drawn(0)) and not torch.equal(drawn(0), drawn(1))


def test_what_the_loop_cannot_do_is_refused():
    prompt = tokens_of("cpu", 1, 3)
    for model, words in [
        (tiny("meta", kind="Mistral"), "mistral"),
        (tiny("meta", hidden_act="gelu"), "gelu"),
        (tiny("meta", kind="Qwen2", use_sliding_window=True), "sliding window"),
    ]:
        with pytest.raises(ValueError, match=words):
            generation.generate(model, prompt, 1)
    for wrong, count in (prompt[0], 1), (prompt[:, :0], 1), (prompt, 0):
        with pytest.raises(ValueError, match=r"`(prompt|count)` must be"):
            generation.generate(tiny("meta"), wrong, count)


@pytest.mark.slow
def test_real_weights(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The capital of France is", return_tensors="pt").input_ids.to(device)
    model = model.requires_grad_(False).to(device)
    ours = generation.generate(model, prompt, 2)
    assert tokenizer.decode(ours[0, 0]) == " Paris"
    assert torch.equal(ours, model.generate(prompt, max_new_tokens=2, do_sample=False)[:, -2:])
    assert_as_accurate(model, torch.cat([prompt, ours[:, :1]], 1), prompt.shape[1])
