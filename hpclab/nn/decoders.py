"""The layers of transformers' Llama and Qwen2, on the library's operators.

Each class has the name of the one that it stands in for, because transformers goes by those names
when it saves a model, splits it over devices or initialises it.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import activations
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.modeling_rope_utils import dynamic_rope_update
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama as llama
from transformers.models.qwen2 import modeling_qwen2 as qwen2
from transformers.utils.generic import can_return_tuple

from hpclab.nn import attention_interface, layers
from hpclab.nn.activations import SiLU
from hpclab.nn.drop_in import DropIn, is_plain
from hpclab.nn.projections import project, project_onto
from hpclab.ops import elementwise, gemm, reduction


def _as(dtype: torch.dtype, x: Tensor) -> Tensor:
    return x if x.dtype == dtype else elementwise.cast(x, dtype)


class Norm(DropIn):
    _family = "reduction"

    def forward(self: Any, hidden_states: Tensor) -> Tensor:
        weight = self.weight
        normed = reduction.rms_norm(hidden_states, weight.shape, weight, self.variance_epsilon)
        return _as(torch.promote_types(hidden_states.dtype, weight.dtype), normed)


class DecoderLayer(DropIn):
    """The sum after attention is taken by the norm that reads it, and the other by the MLP."""

    _family = "reduction"

    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: Any = None,
        use_cache: bool | None = False,
        position_embeddings: tuple[Tensor, Tensor] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        attended, _ = self.self_attn(
            hidden_states=self.input_layernorm(hidden_states),
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=past_key_values,
            use_cache=use_cache,
            position_embeddings=position_embeddings,
            **kwargs,
        )
        norm = self.post_attention_layernorm
        if is_plain(norm, LlamaRMSNorm, Qwen2RMSNorm):
            normed, residual = reduction.add_rms_norm(
                attended, hidden_states, norm.weight.shape, norm.weight, norm.variance_epsilon
            )
            normed = _as(torch.promote_types(residual.dtype, norm.weight.dtype), normed)
        else:
            residual = elementwise.add(hidden_states, attended)
            normed = norm(residual)
        if is_plain(self.mlp, LlamaMLP, Qwen2MLP):
            return project_onto(residual, self.mlp.down_proj, self.mlp.gated(normed))
        return elementwise.add(residual, self.mlp(normed))


class SiLUActivation(DropIn, activations.SiLUActivation):
    _family = "elementwise"

    def forward(self, input: Tensor) -> Tensor:
        return elementwise.silu(input)


class GatedMLP(DropIn):
    _family = "elementwise"

    def forward(self: Any, x: Tensor) -> Tensor:
        return self.down_proj(self.gated(x))

    def gated(self: Any, x: Tensor) -> Tensor:
        gate, up = project(x, self.gate_proj, self.up_proj)
        if is_plain(self.act_fn, SiLUActivation, SiLU):
            return elementwise.swiglu(gate, up)
        return elementwise.mul(self.act_fn(gate), up)


class RotaryTables(DropIn):
    """The angles are an outer product, which transformers leaves to a matrix product."""

    _family = "attention"

    @torch.no_grad()
    @dynamic_rope_update
    def forward(self: Any, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        frequencies = self.inv_freq.to(x.device, torch.float32).repeat(2)
        angles = position_ids[..., None].float() * frequencies
        cos, sin = angles.cos() * self.attention_scaling, angles.sin() * self.attention_scaling
        return cos.to(x.dtype), sin.to(x.dtype)


class Attention(DropIn):
    """Rotates in one pass, and then calls the attention that the config names."""

    _family = "attention"

    @staticmethod
    def _objection(module: Any) -> str | None:
        if module.head_dim % 8 or module.head_dim > 256:
            return f"its head size, {module.head_dim}, is not a multiple of 8 up to 256"
        if module.config.output_attentions:
            return "its config asks for the attention weights, which are never stored"
        return None

    def forward(
        self: Any,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Tensor | None = None,
        past_key_values: Any = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        q, k, v = (
            each.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for each in project(hidden_states, self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = elementwise.rope(q, *position_embeddings), elementwise.rope(k, *position_embeddings)
        if past_key_values is not None:
            k, v = past_key_values.update(k, v, self.layer_idx)
        if hasattr(self, "sliding_window"):
            kwargs["sliding_window"] = self.sliding_window
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(
            self.config._attn_implementation, llama.eager_attention_forward
        )
        dropout = self.attention_dropout if self.training else 0.0
        out, weights = attend(
            self, q, k, v, attention_mask, dropout=dropout, scaling=self.scaling, **kwargs
        )
        return self.o_proj(out.flatten(2)), weights


class FusedLoss(DropIn):
    """In training, a patched head is fused with the loss, and the logits are None."""

    _family = "reduction"

    @can_return_tuple
    def forward(
        self: Any,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: Any = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        body = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=past_key_values,
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            **kwargs,
        )
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        hidden, head = body.last_hidden_state[:, kept], self.lm_head
        loss: Any = None
        logits: Any = None
        is_usual = self.loss_function is ForCausalLMLoss
        if labels is not None and self.training and is_usual and is_plain(head, layers.Linear):
            loss = _next_token_loss(hidden, head, labels, **kwargs)
        else:
            logits = head(hidden)
            if labels is not None and is_usual:
                loss = _next_token_loss(logits, None, labels, **kwargs)
            elif labels is not None:
                size = self.config.vocab_size
                loss = self.loss_function(logits=logits, labels=labels, vocab_size=size, **kwargs)
        return CausalLMOutputWithPast(
            loss, logits, body.past_key_values, body.hidden_states, body.attentions
        )


def _next_token_loss(
    x: Tensor,
    head: nn.Linear | None,
    labels: Tensor,
    shift_labels: Tensor | None = None,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    **_: Any,
) -> Tensor:
    """Transformers' causal loss of `head(x)`, or with no head of the logits `x`."""
    if shift_labels is None:
        shift_labels = functional.pad(labels, (0, 1), value=ignore_index)[..., 1:]
    x, target = x.flatten(0, -2), shift_labels.flatten().to(x.device)
    options: dict[str, Any] = {"ignore_index": ignore_index}
    options["reduction"] = "mean" if num_items_in_batch is None else "sum"
    if head is None:
        # Under autocast the kernel gives a float32 loss without a float32 copy of the logits.
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=x.dtype != torch.float32):
            loss = reduction.cross_entropy(x, target, **options)
    else:
        options["linear_bias"] = head.bias
        loss = gemm.linear_cross_entropy(x, head.weight, target, **options)
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


class LlamaRMSNorm(Norm, llama.LlamaRMSNorm): ...


class LlamaMLP(GatedMLP, llama.LlamaMLP): ...


class LlamaRotaryEmbedding(RotaryTables, llama.LlamaRotaryEmbedding): ...


class LlamaAttention(Attention, llama.LlamaAttention): ...  # type: ignore[misc]


class LlamaDecoderLayer(DecoderLayer, llama.LlamaDecoderLayer): ...


class LlamaForCausalLM(FusedLoss, llama.LlamaForCausalLM): ...


class Qwen2RMSNorm(Norm, qwen2.Qwen2RMSNorm): ...


class Qwen2MLP(GatedMLP, qwen2.Qwen2MLP): ...


class Qwen2RotaryEmbedding(RotaryTables, qwen2.Qwen2RotaryEmbedding): ...


class Qwen2Attention(Attention, qwen2.Qwen2Attention): ...


class Qwen2DecoderLayer(DecoderLayer, qwen2.Qwen2DecoderLayer): ...


class Qwen2ForCausalLM(FusedLoss, qwen2.Qwen2ForCausalLM): ...


def attention_groups(model: nn.Module) -> list[list[nn.Module]]:
    """The attention layers, by the config that they share, which names one attention for all."""
    groups: dict[int, list[nn.Module]] = defaultdict(list)
    for module in model.modules():
        if isinstance(module, (llama.LlamaAttention, qwen2.Qwen2Attention)):
            groups[id(module.config)].append(module)
    return list(groups.values())


def choose_attention(model: nn.Module) -> None:
    """Have the attention layers that are patched call the library's attention, and no others."""
    for first, *_ in attention_groups(model):
        attention_interface.switch(model, first, isinstance(first, Attention))
