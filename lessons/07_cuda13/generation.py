"""Generate text with a transformers Llama or Qwen2, on hpclab's operators alone.

A step reads every weight once, and does little else. What keeps it from the memory's speed is the
gaps between its kernels. So a layer is six operators that each start while the last one ends, and
the step is a CUDA graph. That works because all that changes between steps stays on the device:
the token, the lengths and the cache.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import hpclab


def joined(*layers: Any) -> Any:
    """One linear layer with the outputs of all of them, so that one product serves."""
    whole = copy.deepcopy(layers[0])
    for name in "weight", "bias", "scale", "zero_point":  # the last two if it is quantized
        if getattr(whole, name, None) is not None:
            getattr(whole, name).data = torch.cat([getattr(layer, name) for layer in layers])
    whole.out_features = sum(layer.out_features for layer in layers)
    return whole


def project(x: Tensor, norm: Any, layer: Any, gated: bool = False) -> Tensor:
    """`layer(norm(x))`, and if `gated` the SwiGLU of its halves."""
    eps = norm.variance_epsilon
    if isinstance(layer, nn.Linear):
        return hpclab.rms_norm_linear(
            x, norm.weight, layer.weight, layer.bias, eps=eps, gated=gated
        )
    y = layer(hpclab.rms_norm(x, norm.weight.shape, norm.weight, eps))  # a quantized layer
    return hpclab.swiglu(*y.chunk(2, -1)) if gated else y


def add_projected(residual: Tensor, x: Tensor, layer: Any) -> Tensor:
    """`residual + layer(x)`. A product adds the residual as it would a bias."""
    if isinstance(layer, nn.Linear):
        bias = residual if layer.bias is None else hpclab.add(residual, layer.bias)
        return hpclab.linear(x, layer.weight, bias)
    if layer.scheme in ("int4", "int8") and layer.bias is None and x.shape[:2] == (1, 1):
        weights = layer.weight, layer.scale, layer.zero_point
        return hpclab.weight_only_linear(x, *weights, residual[0, 0], by=layer.group_size)
    return hpclab.add(residual, layer(x))


class Decoder:
    """A model, with a cache for `batch` sequences of up to `capacity` tokens."""

    @torch.no_grad()
    def __init__(self, model: Any, batch: int, capacity: int) -> None:
        config = model.config
        if config.model_type not in ("llama", "qwen2") or config.hidden_act != "silu":
            kind = f"{config.model_type} with {getattr(config, 'hidden_act', None)}"
            raise ValueError(f"`model` is a {kind}, not a Llama or a Qwen2 with silu")
        if getattr(config, "sliding_window", None):
            raise ValueError("`model` has a sliding window, which this loop does not apply")
        self.body, self.head = model.model, model.lm_head
        self.heads = config.num_attention_heads, *[config.num_key_value_heads] * 2
        size, like = self.body.layers[0].self_attn.head_dim, self.body.norm.weight
        self.layers = []
        for layer in self.body.layers:
            qkv = joined(layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj)
            gate_up = joined(layer.mlp.gate_proj, layer.mlp.up_proj)
            keys, values = like.new_empty(2, batch, self.heads[1], capacity, size)
            self.layers.append((layer, qkv, gate_up, (keys, values)))
        positions = torch.arange(capacity, device=like.device)[None]
        cos, sin = self.body.rotary_emb(like.float(), positions)
        self.angles = cos[0], sin[0]
        self.lengths = torch.zeros(batch, dtype=torch.int32, device=like.device)

    @torch.no_grad()
    def __call__(self, tokens: Tensor, is_prompt: bool = False) -> Tensor:
        """Add [batch, count] tokens to the sequences, and give the logits of the next."""
        count = tokens.shape[1]
        lengths = self.lengths.fill_(count) if is_prompt else self.lengths.add_(count)
        x = hpclab.embedding(tokens, self.body.embed_tokens.weight)
        for layer, qkv, gate_up, cache in self.layers:
            heads = project(x, layer.input_layernorm, qkv).unflatten(2, (sum(self.heads), -1))
            q, k, v = heads.transpose(1, 2).split(self.heads, 1)
            q = hpclab.rope_and_cache(q, k, v, *self.angles, *cache, lengths)
            if is_prompt:
                k, v = (part[:, :, :count] for part in cache)
                y = hpclab.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            else:
                y = hpclab.decode_attention(q, *cache, lengths)
            x = add_projected(x, y.transpose(1, 2).flatten(2), layer.self_attn.o_proj)
            y = project(x, layer.post_attention_layernorm, gate_up, gated=True)
            x = add_projected(x, y, layer.mlp.down_proj)
        return project(x[:, -1], self.body.norm, self.head)


def graphed(step: Callable[[], None]) -> Callable[[], None]:
    """Record the launches of `step`, without running them, and give a way to run them."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def generate(model: Any, prompt: Tensor, count: int, temperature: float = 0, **cuts: Any) -> Tensor:
    """The `count` tokens that follow each row of `prompt`. `cuts` are `top_k` and `top_p`."""
    if prompt.dim() != 2 or prompt.numel() == 0:
        raise ValueError(f"`prompt` must be [batch, tokens], not {tuple(prompt.shape)}, nor empty")
    if count < 1:
        raise ValueError(f"`count` must be 1 or more, not {count}")
    decoder = Decoder(model, len(prompt), prompt.shape[1] + count)
    token = hpclab.sample(decoder(prompt, is_prompt=True), temperature=temperature, **cuts)

    def step() -> None:
        token.copy_(hpclab.sample(decoder(token[:, None]), temperature=temperature, **cuts))

    tokens, advance = [token.clone()], step
    while len(tokens) < count:
        advance()
        tokens.append(token.clone())
        if advance is step and prompt.is_cuda:  # the first step has compiled the kernels
            advance = graphed(step)
    return torch.stack(tokens, 1)
