"""A model of Llama 3.2 1B's shape with random weights, for training and for decoding."""

from typing import Any

import torch

from hpclab.runtime.extras import require

LLAMA_1B: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": True,
}


def llama(device: torch.device | str, dtype: torch.dtype = torch.bfloat16, **changes: Any) -> Any:
    """transformers' `LlamaForCausalLM`. Its weights are drawn on the device, which is quick."""
    transformers = require("transformers", "Building a Llama", "course")
    config = transformers.LlamaConfig(**LLAMA_1B | changes)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
