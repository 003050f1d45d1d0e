"""Cut `smollm2.npz` out of SmolLM2-135M-Instruct. It downloads the model, which takes 270 MB.

uv run python lessons/06_quantization/data/cut.py [FILE]
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

FORMAT = 1
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
BLOCK = 15  # the middle one of 30
LAYERS = ["self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj"]
ROWS, TOKENS = 64, 80

# Errors are measured on one text and scales are calibrated on another, as they are in practice.
TEXT = (
    "The ferry left the harbour at seven, an hour late, because fog had closed the channel. "
    "Maria counted 42 passengers on deck. Most were going to the market on the island, and one "
    'carried a crate of lemons. "Will we be back by noon?" he asked. Nobody knew. The captain '
    "checked the tide table, slowed the engine to four knots, and listened for the bell of the "
    "outer buoy."
)
CALIBRATION = (
    "To make bread, mix 500 grams of flour with water, salt and a little yeast. Leave the dough "
    "overnight in a cool place, then shape it and bake it for 35 minutes.\n\nA binary search finds "
    "an item in a sorted list by halving the range at each step, so it takes O(log n) comparisons."
    "\n\nWhy is the sky blue? Air scatters short wavelengths of sunlight more than long ones. At "
    "sunset the light crosses more air, and what is left of it looks red.\n\nDear Sam, thank you "
    "for your letter. We moved house in March, and the children already like their new school. "
    "Come and see us when you can!"
)


def inputs_of(model: Any, tokens: Tensor) -> dict[str, Tensor]:
    """What each of the layers is given, a row for each token."""
    seen: dict[str, Tensor] = {}
    block = model.model.layers[BLOCK]
    hooks = [
        block.get_submodule(name).register_forward_pre_hook(
            lambda _, args, name=name: seen.update({name: args[0][0]})
        )
        for name in LAYERS
    ]
    model(tokens)
    for hook in hooks:
        hook.remove()
    return seen


@torch.no_grad()
def cut(file: Path) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, revision=REVISION, dtype=torch.float32)
    text, other = (tokenizer(each, return_tensors="pt").input_ids for each in (TEXT, CALIBRATION))
    inputs, calibration = inputs_of(model, text[:, :TOKENS]), inputs_of(model, other)

    arrays: dict[str, Any] = {"format": FORMAT, "source": f"{MODEL}@{REVISION}, block {BLOCK}"}
    for name in LAYERS:
        weight = model.model.layers[BLOCK].get_submodule(name).weight
        parts = {
            "weight": weight[:: len(weight) // ROWS],
            "input": inputs[name],
            "reach": calibration[name].abs().amax(0),
        }
        for part, tensor in parts.items():  # NumPy has no bfloat16, so these are its bits
            key = f"{name.partition('.')[2]}.{part}"
            arrays[key] = tensor.bfloat16().view(torch.uint16).numpy()
    np.savez_compressed(file, **arrays)


if __name__ == "__main__":
    cut(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("smollm2.npz"))
