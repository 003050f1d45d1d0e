"""The attention that transformers calls "hpclab", and the masks that it asks for.

Importing this adds the name to transformers' tables. Only a model whose config names it uses it.
"""

import copy
from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils
from transformers.utils.import_utils import is_tracing

from hpclab.ops.attention import scaled_dot_product_attention

NAME = "hpclab"
_BEFORE = "_attention_before_hpclab"


def make_mask(attention_mask: Tensor | None = None, **problem: Any) -> Tensor | None:
    """None for a plain causal mask, [batch, keys] for a padded one, and any other in full."""
    keys = problem["kv_length"]
    is_causal_square = (
        problem["mask_function"] is masking_utils.causal_mask_function
        and problem.get("allow_is_causal_skip", True)
        and problem["q_length"] == keys
    )
    if is_causal_square and attention_mask is None:
        return None
    if is_causal_square and attention_mask is not None and attention_mask.shape[1] == keys:
        return None if not is_tracing(attention_mask) and attention_mask.all() else attention_mask
    return masking_utils.sdpa_mask(attention_mask=attention_mask, **problem)


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    output_attentions: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, size], and gives [batch, tokens, heads, size]."""
    if output_attentions:
        raise ValueError(
            "hpclab's attention never stores its weights, so `output_attentions` needs "
            "model.set_attn_implementation('eager')"
        )
    for option in "softcap", "s_aux", "position_bias":  # which other architectures pass
        if others.get(option) is not None:
            raise ValueError(f"hpclab's attention does not support `{option}`")
    causal = bool(module.is_causal if is_causal is None else is_causal)
    if query.shape[2] == 1 or (attention_mask is not None and attention_mask.dim() == 4):
        causal = False
    if attention_mask is not None and attention_mask.dim() == 2:
        attention_mask = attention_mask[:, None, None]
    out = scaled_dot_product_attention(
        query, key, value, attention_mask, dropout, causal, scale=scaling, enable_gqa=True
    )
    return out.transpose(1, 2), None


def switch(model: nn.Module, layer: Any, on: bool) -> None:
    """Have the config of a layer of `model` name this attention, or again the one before it.

    Another model may share that config, so the modules of this one get a copy.
    """
    if on == hasattr(layer, _BEFORE):
        return
    old, new = layer.config, copy.deepcopy(layer.config)
    if on:
        setattr(layer, _BEFORE, old._attn_implementation)
        new._attn_implementation = NAME
    else:
        before = vars(layer).pop(_BEFORE)
        if old._attn_implementation == NAME:  # or else the user has chosen another since
            new._attn_implementation = before
    for module in model.modules():
        if getattr(module, "config", None) is old:
            module.config = new


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, make_mask)
