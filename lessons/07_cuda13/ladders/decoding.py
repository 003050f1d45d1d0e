"""A token of Llama 3.2 1B at batch 1, beside the time that it takes just to read the weights."""

import copy
import functools
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

import hpclab
from hpclab.course import Study, Work, Yardstick, measuring, timing
from hpclab.course.checking import WrongResultError
from hpclab.course.lessons import Lesson

from ..generation import Decoder, add_projected, project
from .llama import LLAMA_1B, llama

PROMPT, CAPACITY = 128, 256
_HOST_TURNS = 5


def model_and_prompt(device: torch.device, **changes: Any) -> tuple[Any, Tensor]:
    """The prompt has one token more: the one that each step is given."""
    model = llama(device, **changes).eval().requires_grad_(False)
    return model, torch.randint(model.config.vocab_size, (1, PROMPT + 1), device=device)


def step_of_hpclab(model: Any, prompt: Tensor) -> timing.Call:
    """Like the two below, it reads the prompt, and gives a step that can be taken many times."""
    decoder = Decoder(model, 1, CAPACITY)
    decoder(prompt[:, :PROMPT], is_prompt=True)

    def step() -> tuple[Tensor, Tensor]:
        decoder.lengths.fill_(PROMPT)
        logits = decoder(prompt[:, PROMPT:])
        return logits, hpclab.sample(logits, temperature=0)

    return step


def step_of_eager(model: Any, prompt: Tensor) -> timing.Call:
    cache = model(prompt[:, :PROMPT], use_cache=True).past_key_values

    def step() -> tuple[Tensor, Tensor]:
        logits = model(prompt[:, PROMPT:], past_key_values=cache).logits[:, -1]
        cache.crop(-1)
        return logits, logits.argmax(-1)

    return step


def step_of_compiled(model: Any, prompt: Tensor) -> timing.Call:
    """With a static cache, so that it is one graph."""
    import transformers

    cache: Any = transformers.StaticCache(model.config, max_cache_len=CAPACITY)
    model(prompt[:, :PROMPT], past_key_values=cache)

    def step(token: Tensor) -> tuple[Tensor, Tensor]:
        for layer in cache.layers:
            layer.cumulative_length.fill_(PROMPT)
        logits = model(token, past_key_values=cache).logits[:, -1]
        return logits, logits.argmax(-1)

    return functools.partial(measuring.compiled(step), prompt[:, PROMPT:])


def in_int4(model: Any) -> Any:
    twin = copy.deepcopy(model, {id(each): each for each in model.parameters()})
    hpclab.quantize_model(twin, "int4", untie=True)
    return twin


def weight_bytes(model: Any) -> int:
    """What a step must read. It reads one row of the embeddings, but all of the output layer."""
    parts = model.model.layers, model.model.norm, model.lm_head
    return sum(each.nbytes for part in parts for each in part.state_dict().values())


def exact_logits(model: Any, prompt: Tensor) -> Tensor:
    """Transformers' in float32, with the weights that any quantized layers stand for."""
    twin = copy.deepcopy(model).float()
    for name, layer in list(twin.named_modules()):
        if isinstance(layer, hpclab.nn.QuantizedLinear):
            plain = nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
            plain.weight = nn.Parameter(layer.dequantize())
            twin.set_submodule(name, plain)
    return twin(prompt, logits_to_keep=1).logits[:, -1]


def check(steps: dict[str, timing.Call], exact: dict[str, Tensor]) -> dict[str, float]:
    """The relative error of each step's logits, which may be twice that of transformers' own."""
    errors = {
        name: round(((step()[0] - exact[name]).norm() / exact[name].norm()).item(), 4)
        for name, step in steps.items()
    }
    for name, error in errors.items():
        if not error <= 2 * errors["eager"]:
            raise WrongResultError(f"decoding by {name} gives logits that are off by {error:.1%}")
    return errors


def without_a_graph(step: timing.Call) -> float:
    return timing.Timing.of([timing.elapsed_us(step) for _ in range(_HOST_TURNS)]).us


@torch.no_grad()
def race(device: torch.device) -> dict[str, Any]:
    model, prompt = model_and_prompt(device)
    quantized = in_int4(model)
    steps = {
        "hpclab": step_of_hpclab(model, prompt),
        "int4": step_of_hpclab(quantized, prompt),
        "compile": step_of_compiled(model, prompt),
        "eager": step_of_eager(model, prompt),
    }
    exact = dict.fromkeys(steps, exact_logits(model, prompt))
    errors = check(steps, exact | {"int4": exact_logits(quantized, prompt)})
    eager = steps.pop("eager")
    times = timing.time_on_device({name: [step] for name, step in steps.items()})
    beside = {
        "int4": times["int4"].us,
        "compile": times["compile"].us,
        "no graph": without_a_graph(steps["hpclab"]),
        "eager": without_a_graph(eager),
    }
    sizes = {"hpclab": weight_bytes(model), "int4": weight_bytes(quantized)}
    gbps = measuring.measure_bandwidth(device)
    found = {"beside": beside, "bytes": sizes, "ceiling_gbps": gbps, "errors": errors}
    peers = {"limit": round(sizes["hpclab"] / gbps / 1e3, 3)}
    return measuring.row_of({"hpclab": times["hpclab"]}) | {"peers": peers} | found


def parts_of_a_step(decoder: Decoder) -> dict[str, list[tuple[timing.Call, int]]]:
    """For each operator, its calls in a step, and the bytes of weights that each one reads."""
    body, lengths, first = decoder.body, decoder.lengths.fill_(PROMPT + 1), decoder.layers[0][0]
    weight, size = body.norm.weight, first.self_attn.head_dim
    x = weight.new_empty(1, 1, len(weight)).normal_()
    wide = weight.new_empty(1, 1, first.mlp.down_proj.in_features).normal_()
    q, k, v = (weight.new_empty(1, heads, 1, size).normal_() for heads in decoder.heads)
    parts: dict[str, list[tuple[timing.Call, int]]] = {}

    def add(name: str, function: Any, *args: Any) -> None:
        layers = [each for each in args if hasattr(each, "in_features")]
        size = sum(each.nbytes for layer in layers for each in layer.state_dict().values())
        parts.setdefault(name, []).append((functools.partial(function, *args), size))

    for layer, qkv, gate_up, cache in decoder.layers:
        add("norm, q, k and v", project, x, layer.input_layernorm, qkv)
        add("rope and cache", hpclab.rope_and_cache, q, k, v, *decoder.angles, *cache, lengths)
        add("attention", hpclab.decode_attention, q, *(each.normal_() for each in cache), lengths)
        add("out and add", add_projected, x, x, layer.self_attn.o_proj)
        add("norm, gate and up", project, x, layer.post_attention_layernorm, gate_up, True)
        add("down and add", add_projected, x, wide, layer.mlp.down_proj)
    add("norm and logits", project, x, body.norm, decoder.head)
    add("argmax", hpclab.argmax, project(x, body.norm, decoder.head), -1)
    return parts


@torch.no_grad()
def time_the_parts(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """Each operator by itself, going from layer to layer so that its weights come from memory."""
    parts = parts_of_a_step(Decoder(model_and_prompt(device)[0], 1, CAPACITY))
    times = timing.time_on_device({name: [c for c, _ in calls] for name, calls in parts.items()})
    return [
        {"part": name, "calls": len(calls), "bytes": calls[0][1], "us": times[name].us}
        for name, calls in parts.items()
    ]


def _plan(token: Tensor) -> Tensor:
    """A step of a one-layer stand-in for the model, for the fingerprint."""
    config = SimpleNamespace(**LLAMA_1B, model_type="llama", hidden_act="silu")
    width, wide, size = config.hidden_size, config.intermediate_size, 64
    keys = config.num_key_value_heads * size

    def layers(**shapes: tuple[int, int]) -> Any:
        options: Any = {"bias": False, "device": token.device, "dtype": torch.bfloat16}
        return SimpleNamespace(
            **{name: nn.Linear(*each, **options) for name, each in shapes.items()}
        )

    square, narrow = (width, width), (width, keys)
    attention = layers(q_proj=square, k_proj=narrow, v_proj=narrow, o_proj=square)
    attention.head_dim = size
    mlp = layers(gate_proj=(width, wide), up_proj=(width, wide), down_proj=(wide, width))
    model = layers(lm_head=(width, config.vocab_size))
    head = model.lm_head
    norm = SimpleNamespace(
        weight=head.weight.new_empty(width), variance_epsilon=config.rms_norm_eps
    )
    norms = {"input_layernorm": norm, "post_attention_layernorm": norm}
    model.config, model.model = (
        config,
        SimpleNamespace(
            embed_tokens=head,
            layers=[SimpleNamespace(self_attn=attention, mlp=mlp, **norms)],
            norm=norm,
            rotary_emb=lambda like, _: [like.new_empty(1, CAPACITY, size)] * 2,
        ),
    )
    return hpclab.sample(Decoder(model, 1, CAPACITY)(token), temperature=0)


TOKEN = Work(
    "Llama 3.2 1B, bfloat16, a token at batch 1 after 128",
    lambda shape, device: (torch.zeros(shape, dtype=torch.int64, device=device),),
    (1, 1),
    (1, 1),
    _plan,
    ["limit"],
)

LLAMA_DECODING = Study(
    "llama_decoding",
    time_the_parts,
    ["../../03_gemm/kernels/gemv/normed.cu", "../../05_attention/kernels/decode/append.cu"],
    [Yardstick("llama-decode", TOKEN, _plan, bar=0.50, aim=0.75, target="sm_90", race=race)],
)
