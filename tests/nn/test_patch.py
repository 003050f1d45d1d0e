"""What `patch` changes, what it leaves, and how it is undone. Nothing here compiles a kernel."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn

import hpclab
from hpclab.runtime import watch
from tests.nn.small_models import decoder, patched


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Sequential(nn.LayerNorm(8), nn.Softplus()))


def classes(model):
    return [type(module) for module in model.modules()]


def test_one_instance_changes_and_keeps_what_it_had():
    model, other, calls = network().to("meta"), network(), []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    modules, state = list(model.modules()), model.state_dict(keep_vars=True)
    changes = hpclab.patch(model)

    assert list(changes.replaced) == ["0", "1", "2.0"]
    assert changes.left == {"2.1": "Softplus: hpclab has no such layer"}
    assert "Replaced 3" in repr(changes) and "no such layer (2.1)" in repr(changes)
    assert type(model[0]) is hpclab.nn.Linear and classes(other) == classes(network())
    assert list(model.modules()) == modules
    now = model.state_dict(keep_vars=True)
    assert list(now) == list(state) and all(now[name] is state[name] for name in state)
    with torch.no_grad(), watch() as launches:
        model(torch.empty(4, 8, device="meta"))
    assert len(launches) == 3 and calls == [1]


@pytest.mark.parametrize("make", [network, decoder])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_patched_too_and_is_undone_alone(make, duplicate):
    model = make()
    before, replaced = classes(model), hpclab.patch(model).replaced
    after, twin = classes(model), duplicate(model)
    assert classes(twin) == after != before
    assert hpclab.unpatch(twin).replaced.keys() == replaced.keys()
    assert classes(twin) == before and classes(model) == after
    if make is decoder:
        assert twin.config._attn_implementation == "sdpa"
        assert model.config._attn_implementation == "hpclab"


def test_a_patched_model_is_freed_with_its_last_name():
    model = network()
    gc.disable()
    try:
        hpclab.patch(model)
        weight = weakref.ref(model[0].weight)
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_families_add_up():
    model = network()
    first = hpclab.patch(model, "gemm")
    assert list(first.replaced) == ["0"] and "lacks elementwise" in first.left["1"]
    second = hpclab.patch(model, ["elementwise", "gemm"])
    assert list(second.replaced) == ["1"] and "already" in second.left["0"]


@pytest.mark.parametrize(("skip", "replaced"), [("2", ["0", "1"]), (["0", "*.0"], ["1"])])
def test_skip(skip, replaced):
    assert list(hpclab.patch(network(), skip=skip).replaced) == replaced


def with_own_forward():
    layer = nn.Linear(8, 8)
    layer.forward = lambda x: x
    return layer


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.Linear(8, 8).double(), "weight is torch.float64"),
        (lambda: Doubled(8, 8), "subclass of Linear"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)), "subclass of Linear"),
        (lambda: nn.LazyLinear(8), "subclass of Linear"),
        (with_own_forward, "replaced on the instance"),
        (lambda: nn.Embedding(4, 8, sparse=True), "`sparse`"),
        (nn.Softmax, "no `dim`"),
        (lambda: nn.MultiheadAttention(8, 1), "no such layer"),
    ],
)
def test_what_it_cannot_stand_in_for_is_left(make, words):
    layer = make()
    before, changes = classes(layer), hpclab.patch(layer)
    assert classes(layer) == before and not changes.replaced and words in changes.left[""]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: hpclab.patch(m.state_dict()), TypeError, "`model` must be a torch.nn.Module"),
        (lambda m: hpclab.unpatch(None), TypeError, "`model` must be a torch.nn.Module"),
        (lambda m: hpclab.patch(m, ["gemm", "norm"]), ValueError, "'norm': choose from"),
        (lambda m: hpclab.patch(m, skip="head"), ValueError, "'head', which names no module"),
        (lambda m: hpclab.patch(m, skip=[m[0]]), TypeError, "`skip` takes names"),
    ],
)
def test_bad_arguments_change_nothing(call, error, words):
    model = network()
    with pytest.raises(error, match=words):
        call(model)
    assert classes(model) == classes(network())


@pytest.mark.parametrize("kind", ["Llama", "Qwen2"])
def test_all_of_a_decoder_is_replaced_and_a_shared_config_is_not_touched(kind):
    model = decoder(kind=kind)
    other = type(model)(model.config)
    assert other.config is model.config
    assert not hpclab.patch(model).left
    assert other.config._attn_implementation == "sdpa"
    configs = {id(module.config) for module in model.modules() if hasattr(module, "config")}
    assert configs == {id(model.config)} and model.config._attn_implementation == "hpclab"


def test_attention_is_patched_in_all_layers_or_in_none():
    model = decoder()
    left = hpclab.patch(model, skip="model.layers.1").left
    assert "shares its choice" in left["model.layers.0.self_attn"]
    assert model.config._attn_implementation == "sdpa"
    assert "head size, 12," in hpclab.patch(decoder(head_dim=12)).left["model.layers.0.self_attn"]


@pytest.mark.parametrize("release", ["4.57.1", "5.2.0", "6.0.0.dev0"])
def test_another_release_of_transformers_keeps_its_own_layers(release, monkeypatch):
    model = decoder()
    monkeypatch.setattr(sys.modules["transformers"], "__version__", release)
    changes = hpclab.patch(model)
    assert "lm_head" in changes.replaced and "needs transformers 5.17" in changes.left["model.norm"]
    assert model.config._attn_implementation == "sdpa"


def test_the_attention_interface_refuses_what_it_would_leave_out():
    from hpclab.nn.attention_interface import attend

    with pytest.raises(ValueError, match="`softcap`"):
        attend(None, None, None, None, None, softcap=30.0)


def test_a_later_choice_of_attention_stands():
    model = patched(decoder())
    model.set_attn_implementation("eager")
    hpclab.unpatch(model)
    assert model.config._attn_implementation == "eager"


def test_what_a_patched_decoder_saves_is_what_it_would_have_saved(tmp_path):
    model = decoder()
    patched(model).save_pretrained(tmp_path / "ours")
    model.save_pretrained(tmp_path / "theirs")
    ours, theirs = ({f.name: f.read_bytes() for f in d.iterdir()} for d in tmp_path.iterdir())
    assert ours == theirs and "model.safetensors" in ours


def test_transformers_is_optional():
    script = """
import sys, torch
sys.modules["transformers"] = None  # importing it raises
import hpclab
model = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 1), torch.nn.Linear(8, 8))
assert len(hpclab.patch(model).replaced) == len(hpclab.unpatch(model).replaced) == 2
hpclab.fuse_for_inference(model)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
