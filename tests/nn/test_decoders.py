"""A patched Llama or Qwen2 computes what transformers' own does."""

import pytest
import torch

from hpclab.nn.patching import FAMILIES
from hpclab.runtime import watch
from tests.nn.small_models import assert_close, decoder, gradients, patched, sources_of, tokens

SLIDING = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
MODELS = {"llama": {}, "qwen2": {"kind": "Qwen2", **SLIDING}}
each_model = pytest.mark.parametrize("options", MODELS.values(), ids=list(MODELS))
SCALED = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}


def padding(device, side="left"):
    mask = torch.tensor([[1] * 8, [0] * 3 + [1] * 5], device=device)
    return mask if side == "left" else mask.flip(1)


def check_step(ours, theirs, **inputs):
    outputs = [model.train()(**inputs) for model in (ours, theirs)]
    for output in outputs:
        output.loss.backward()
    assert_close(outputs[0].loss, outputs[1].loss, 1e-5)
    assert_close(gradients(ours), gradients(theirs))
    return outputs[0]


@each_model
def test_loss_and_gradients_of_a_padded_batch(options, device):
    model, ids, mask = decoder(device, **options), tokens(device), padding(device, "right")
    inputs = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    assert check_step(patched(model), model, **inputs, num_items_in_batch=5).logits is None


def test_packed_sequences_with_scaled_positions(device):
    model, ids = decoder(device, rope_parameters=SCALED, num_hidden_layers=1), tokens(device)
    positions = torch.tensor([[0, 1, 2, 0, 1, 2, 3, 4]], device=device)
    inputs = {"input_ids": ids, "position_ids": positions, "use_cache": False}
    check_step(patched(model), model, **inputs, labels=ids, shift_labels=tokens(device, seed=1))


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"convolution"}))
@torch.no_grad()
def test_one_family_alone(family, device):
    model, ids = decoder(device, num_hidden_layers=1), tokens(device)
    with watch() as launches:
        ours = patched(model, family)(ids, labels=ids)
    assert_close(dict(ours, past_key_values=ids), dict(model(ids, labels=ids), past_key_values=ids))
    assert launches and ("05_attention" in sources_of(launches)) == (family == "attention")


@each_model
@pytest.mark.parametrize("cache", ["DynamicCache", "StaticCache"])
@pytest.mark.parametrize("padded", [False, True])
@torch.no_grad()
def test_a_cache_filled_in_pieces(options, cache, padded, device):
    import transformers

    model, ids = decoder(device, **options).eval(), tokens(device)
    mask = padding(device) if padded else torch.ones_like(ids)
    ours, pieces = patched(model), []
    past = getattr(transformers, cache)(
        config=ours.config, **{"max_cache_len": 12} if cache == "StaticCache" else {}
    )
    for start, end in (0, 5), (5, 7), (7, 8):
        pieces.append(ours(ids[:, start:end], mask[:, :end], past_key_values=past).logits)
    assert_close(torch.cat(pieces, 1)[mask == 1], model(ids, mask).logits[mask == 1])


def test_generate(device):
    model, ids = decoder(device, num_hidden_layers=1).eval(), tokens(device)
    options = {"attention_mask": padding(device), "max_new_tokens": 3, "pad_token_id": 0}
    assert torch.equal(patched(model).generate(ids, **options), model.generate(ids, **options))


@torch.no_grad()
def test_hooks_are_not_fused_away(device):
    model, ids = decoder(device, num_hidden_layers=1).train(), tokens(device)
    layer = model.model.layers[0]
    for module in layer.post_attention_layernorm, layer.mlp.act_fn, model.lm_head:
        module.register_forward_hook(lambda _module, _inputs, output: output * 2)
    ours, theirs = (each(ids, labels=ids) for each in (patched(model), model))
    assert_close(ours.logits, theirs.logits)
    assert_close(ours.loss, theirs.loss)


@torch.no_grad()
def test_the_outputs_that_can_be_asked_for(device):
    model, ids = decoder(device, num_hidden_layers=1).train(), tokens(device)
    ours = patched(model, skip="lm_head")
    options = {"labels": ids, "use_cache": False, "output_hidden_states": True}
    found, wanted = (each(ids, **options, return_dict=False) for each in (ours, model))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)

    with pytest.raises(ValueError, match=r"set_attn_implementation\('eager'\)"):
        ours(ids, output_attentions=True)
    for each in ours, model:
        each.set_attn_implementation("eager")
    assert_close(*(each(ids, output_attentions=True).attentions[0] for each in (ours, model)))


@torch.no_grad()
def test_a_loss_of_the_users_own_is_kept(device):
    model, ids = decoder(device, num_hidden_layers=1).train(), tokens(device)
    model.loss_function = lambda logits, **_: logits.square().mean()
    assert_close(patched(model)(ids, labels=ids).loss, model(ids, labels=ids).loss)


def test_frozen_layers_get_no_gradient_and_pass_one_on(device):
    model, ids = decoder(device, "Qwen2", num_hidden_layers=1), tokens(device)
    layer = model.model.layers[0]
    for frozen in layer.mlp, layer.self_attn.k_proj.weight, layer.self_attn.v_proj.bias:
        frozen.requires_grad_(False)
    check_step(patched(model), model, input_ids=ids, labels=ids)


def test_an_mlp_takes_a_lone_vector(device):
    theirs = decoder(device).model.layers[0].mlp
    x = torch.randn(theirs.hidden_size, device=device, requires_grad=True)
    ours, expected = (torch.autograd.grad(mlp(x).sum(), x)[0] for mlp in (patched(theirs), theirs))
    assert_close(ours, expected)
