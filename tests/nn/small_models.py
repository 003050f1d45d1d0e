"""Small language models, and how two models' results are compared."""

import copy

import torch

import hpclab

VOCABULARY = 96
TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,  # so that attention is far from uniform, and a wrong mask shows
    "tie_word_embeddings": True,
}


def decoder(device="cpu", kind="Llama", **changes):
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**TINY | changes)
    model = getattr(transformers, f"{kind}ForCausalLM")(config)
    for parameter in model.parameters():
        if parameter.dim() == 1:  # ones and zeros would hide a weight or a bias that is left out
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.to(device)


def patched(model, *args, **options):
    twin = copy.deepcopy(model)
    hpclab.patch(twin, *args, **options)
    return twin


def tokens(device="cpu", rows=2, length=8, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(3, VOCABULARY, (rows, length), generator=generator).to(device)


def gradients(model):
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


def assert_close(ours, theirs, tolerance=1e-4):
    """Within `tolerance` of each tensor's largest element."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            assert_close(ours[name], theirs[name], tolerance)
    else:
        atol = tolerance * theirs.abs().max().item()
        torch.testing.assert_close(ours, theirs, atol=atol, rtol=0)


def sources_of(launches):
    """The folders and the files of the kernels that were launched, as one text."""
    return " ".join({launch.kernel.source.name for launch in launches})
