"""QuantizedLinear: its results, its memory, and the files that it writes and reads."""

import copy
import io
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load, load_file, save

from hpclab.nn import QuantizedLinear
from tests.ops import quantized

# Version 1 as it was released: a layer under each name of KINDS, and its weights as float32.
RELEASED = Path(__file__).parent / "formats/1/layers.safetensors"
KINDS = {
    "int4": {"scheme": "int4"},
    "int4_zero_points": {"scheme": "int4", "symmetric": False},
    "int8": {"scheme": "int8"},
    "w8a8": {"scheme": "w8a8"},
    "fp8": {"scheme": "fp8"},
}
on_each_kind = pytest.mark.parametrize("kind", KINDS)


def released(kind="int4_zero_points"):
    return QuantizedLinear.from_state_dict(load_file(RELEASED), f"{kind}.")


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, tensor in ours.items():
        assert (tensor.dtype, tensor.shape) == (theirs[key].dtype, theirs[key].shape), key
        assert torch.equal(tensor.view(torch.uint8), theirs[key].view(torch.uint8)), key


@on_each_kind
def test_it_multiplies_by_the_rounded_weights(kind, device):
    torch.manual_seed(0)
    linear = torch.nn.Linear(320, 24, device=device, dtype=torch.bfloat16)
    x = torch.randn(1, 3, 320, device=device, dtype=torch.bfloat16)
    layer = QuantizedLinear.from_linear(linear, **KINDS[kind])

    dtype = {"int4": torch.int4, "fp8": quantized.E4M3}.get(layer.scheme, torch.int8)
    by = 128 if layer.scheme == "int4" else "row"
    codes = quantized.quantize(linear.weight, dtype, by=by, symmetric=layer.symmetric)
    weights, rows = quantized.dequantize(*codes, by=by), x.float()
    if kind in ("w8a8", "fp8"):
        rows = quantized.dequantize(*quantized.quantize(x, dtype))
    assert torch.equal(layer.dequantize(), weights)
    expected = F.linear(rows.double(), weights.double(), linear.bias.double())
    y = layer(x)
    assert y.dtype == torch.bfloat16
    torch.testing.assert_close(y.double(), expected, rtol=2**-8, atol=1e-3)
    assert layer(x[0, 0]).shape == (24,)
    assert layer(x[:0]).shape == (0, 3, 24)
    with pytest.raises(ValueError, match="`input` has shape"):
        layer(x[..., :64])
    with pytest.raises(TypeError, match="`bias` is"):
        layer(x.float())
    with torch.autocast(device.type, torch.bfloat16):
        assert torch.equal(layer.float()(x.float()), y)


def test_gradients_pass_through_a_weight_only_layer():
    layer, x = released(), torch.ones(3, 320, requires_grad=True)
    layer(x).sum().backward()
    torch.testing.assert_close(x.grad, layer.dequantize().sum(0).expand(3, -1))
    assert torch.equal(layer.bias.grad, torch.full((8,), 3.0))


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(("k", "n"), [(4096, 14336), (576, 1536), (1536, 576)])
def test_int4_takes_little_more_than_a_quarter(k, n, symmetric):
    linear = torch.nn.Linear(k, n, False, "meta", torch.bfloat16)
    layer = QuantizedLinear.from_linear(linear, symmetric=symmetric)
    layer(torch.empty(1, k, device="meta", dtype=torch.bfloat16))
    assert not any(torch.is_tensor(value) for value in vars(layer).values())
    held = sum(t.untyped_storage().nbytes() for t in (*layer.buffers(), *layer.parameters()))
    assert held <= 0.28 * linear.weight.nbytes


@pytest.mark.gpu
def test_no_second_copy_stays_on_the_gpu():
    before = torch.cuda.memory_allocated()
    layer = QuantizedLinear.from_linear(torch.nn.Linear(4096, 8192, False, "cuda", torch.bfloat16))
    for rows in 1, 1, 1, 512:
        layer(torch.ones(rows, 4096, device="cuda", dtype=torch.bfloat16))
    assert torch.cuda.memory_allocated() - before <= 0.28 * 2 * 4096 * 8192


@on_each_kind
def test_the_released_file_still_loads(kind):
    layer, stored = released(kind), load_file(RELEASED)
    assert {name: getattr(layer, name) for name in KINDS[kind]} == KINDS[kind]
    assert torch.equal(layer.dequantize(), stored[f"floats.{kind}"])
    own = {key: tensor for key, tensor in stored.items() if key.startswith(f"{kind}.")}
    assert_same(layer.state_dict(prefix=f"{kind}."), own)


@on_each_kind
def test_a_state_survives_both_kinds_of_file(kind):
    state, file = released(kind).state_dict(), io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    for read in torch.load(file, weights_only=True), load(save(state)):
        blank = QuantizedLinear(320, 8, **KINDS[kind])
        assert not blank.dequantize().any()
        blank.load_state_dict(read)
        assert_same(blank.state_dict(), state)
        unallocated = QuantizedLinear(320, 8, device="meta", **KINDS[kind])
        unallocated.load_state_dict(read, assign=True)
        assert_same(unallocated.state_dict(), state)


@on_each_kind
def test_conversions_change_the_bias_alone(kind, device):
    layer = released(kind)
    expected = layer.state_dict() | {"bias": layer.bias.detach().half()}
    twin = copy.deepcopy(layer).to(device, torch.float16)
    assert {tensor.device.type for tensor in twin.state_dict().values()} == {device.type}
    assert twin.weight.data_ptr() != layer.weight.data_ptr()
    for converted in twin.cpu(), layer.double().half(), released(kind).type(torch.float16):
        assert_same(converted.state_dict(), expected)


def with_number(index, value):
    return lambda tensor: tensor.flatten().index_fill(0, torch.tensor(index), value).view_as(tensor)


DAMAGE = [
    ("format", with_number(0, 2), "has version 2"),
    ("format", lambda _: torch.tensor([2]), "has version 2"),
    *(("format", with_number(*each), "is damaged") for each in [(0, 0), (1, 4), (4, 0), (5, 2)]),
    ("format", lambda t: t[:-1], "is damaged"),
    ("format", lambda t: t.half(), "is damaged"),
    *((key, None, "is missing") for key in ("format", "weight", "scale", "zero_point", "bias")),
    ("weight", lambda t: t[:, :-1], r"is torch.uint8 \(8, 159\)"),
    ("weight", lambda t: t.view(torch.int8), "is torch.int8"),
    ("weight", lambda t: t.tolist(), "is not a dense tensor"),
    ("scale", lambda t: t.half(), "is torch.float16"),
    *(("scale", with_number(5, x), "is damaged") for x in (torch.nan, torch.inf, 0.0, -1.0)),
    ("zero_point", with_number(5, 16), "is damaged"),
    ("bias", lambda t: t[1:], r"is torch.float32 \(7,\)"),
]


@pytest.mark.parametrize(("key", "damage", "words"), DAMAGE)
def test_a_damaged_or_newer_state_is_refused_by_name(key, damage, words):
    state = released().state_dict(prefix="up.")
    if damage:
        state[f"up.{key}"] = damage(state[f"up.{key}"])
    else:
        del state[f"up.{key}"]
    with pytest.raises(ValueError, match=f"`up.{key}` {words}"):
        QuantizedLinear.from_state_dict(state, "up.")
    model = torch.nn.ModuleDict({"up": QuantizedLinear(320, 8, symmetric=False)})
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match=f"`up.{key}` {words}"):
        model.load_state_dict(state, strict=False)
    assert_same(model.state_dict(), before)


def test_another_layers_state_is_refused_though_its_shapes_fit():
    with pytest.raises(RuntimeError, match="scheme='w8a8', and this layer 'int8'"):
        released("int8").load_state_dict(released("w8a8").state_dict())
    with pytest.raises(RuntimeError, match="group_size=128, and this layer 112"):
        QuantizedLinear(320, 8, group_size=112).load_state_dict(released("int4").state_dict())
    with pytest.raises(RuntimeError, match="from_linear"):
        released().load_state_dict(torch.nn.Linear(320, 8).state_dict())


def test_a_bias_loads_by_itself():
    layer = released()
    layer.load_state_dict({"bias": torch.ones(8)}, strict=False)
    assert torch.equal(layer.bias, torch.ones(8))


@pytest.mark.parametrize(
    ("k", "options", "words"),
    [
        (64, {"scheme": "int3"}, "`scheme` is 'int3'"),
        (63, {}, "`in_features` is 63"),
        (64, {"group_size": 0}, "`group_size` is 0"),
        (64, {"group_size": 7}, "`group_size` is 7"),
        (64, {"scheme": "w8a8", "group_size": 32}, "no `group_size`"),
        (64, {"scheme": "fp8", "symmetric": False}, "must be `symmetric`"),
    ],
)
def test_what_it_cannot_take_is_named(k, options, words):
    with pytest.raises(ValueError, match=words):
        QuantizedLinear.from_linear(torch.nn.Linear(k, 4), **options)


def test_only_a_finite_linear_layer_is_taken():
    linear = torch.nn.Linear(320, 24, dtype=torch.bfloat16)
    linear.weight.data[3, 5] = torch.inf
    with pytest.raises(ValueError, match="infinity"):
        QuantizedLinear.from_linear(linear)
    with pytest.raises(TypeError, match="float64"):
        QuantizedLinear.from_linear(linear.double())
    with pytest.raises(TypeError, match="Conv1d"):
        QuantizedLinear.from_linear(torch.nn.Conv1d(4, 4, 1))
