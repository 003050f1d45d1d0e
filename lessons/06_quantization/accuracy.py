"""What quantizing costs, on real weights and activations. `data/NOTICE` says whose they are.

The library's operators do all the quantizing and multiplying. Torch only gives the right answer.
"""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import hpclab
from hpclab.course.display import Table
from hpclab.ops.quantization.schemes import INT4

from .data.cut import FORMAT, LAYERS
from .ladders.schemes import SCHEMES, Scheme, relative_error

SLICE = Path(__file__).parent / "data" / "smollm2.npz"
ORIGIN = "Errors on a slice of the middle block of SmolLM2-135M-Instruct."
SMOOTHED = ", smoothed"
_LEAST_REACH = 1e-5  # for a channel that calibration never saw in use


class Layer(NamedTuple):
    """Some rows of a linear layer, in bfloat16.

    Attributes:
        weight: [outputs, channels].
        input: [tokens, channels].
        reach: [channels]: the largest magnitude of each in the input, on another text.
    """

    weight: Tensor
    input: Tensor
    reach: Tensor

    def exact(self) -> Tensor:
        return self.input.double() @ self.weight.double().t()

    def smoothed(self, strength: float = 0.5) -> "Layer":
        """The same product, with the input's outlier channels moved into the weights.

        A channel of the input is divided by what its column of weights is multiplied by (Xiao and
        others, SmoothQuant, 2023). At strength 0.5 the two then reach equally far. A model folds
        the division into the layer before, so it takes no time.
        """
        columns = hpclab.amax(hpclab.abs(self.weight), dim=0)
        of_input, of_weight = (
            hpclab.log(hpclab.clamp(each.float(), _LEAST_REACH)) for each in (self.reach, columns)
        )
        logs = hpclab.sub(hpclab.mul(of_input, strength), hpclab.mul(of_weight, 1 - strength))
        factor = hpclab.exp(logs)
        moved = hpclab.mul(self.weight, factor), *(hpclab.div(x, factor) for x in self[1:])
        return Layer(*(hpclab.cast(each, torch.bfloat16) for each in moved))


def load(device: torch.device | str = "cpu", file: Path = SLICE) -> dict[str, Layer]:
    """The slice's layers by name."""
    names = [path.partition(".")[2] for path in LAYERS]
    try:
        with np.load(file) as arrays:
            version = int(arrays["format"])
            if version == FORMAT:
                bits = {n: [arrays[f"{n}.{part}"] for part in Layer._fields] for n in names}
    except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{file} is damaged ({error}): data/cut.py makes it again") from None
    if version != FORMAT:
        raise ValueError(f"{file} has format {version}, and this lesson reads format {FORMAT}")
    return {
        name: Layer(*(torch.from_numpy(each).view(torch.bfloat16).to(device) for each in parts))
        for name, parts in bits.items()
    }


def error_of(scheme: Scheme, layer: Layer, strength: float | None = None) -> float:
    """The relative error of the layer's output, after smoothing if it has a `strength`."""
    used = layer if strength is None else layer.smoothed(strength)
    return relative_error(scheme.run(used.input, *scheme.store(used.weight)), layer.exact())


def errors(
    layers: Mapping[str, Layer], schemes: Sequence[Scheme] = SCHEMES
) -> dict[str, dict[str, float]]:
    """By scheme and by layer. The schemes with an int8 input come again, smoothed."""
    found = {}
    for scheme in schemes:
        found[scheme.name] = {name: error_of(scheme, layer) for name, layer in layers.items()}
        if scheme.both and scheme.dtype == torch.int8:
            smoothed = {name: error_of(scheme, layer, 0.5) for name, layer in layers.items()}
            found[scheme.name + SMOOTHED] = smoothed
    return found


def error_table(found: Mapping[str, Mapping[str, float]]) -> Table:
    names = list(next(iter(found.values())))
    rows = [[scheme, *(f"{row[name]:.1%}" for name in names)] for scheme, row in found.items()]
    return Table(["output's error", *names], rows, ORIGIN)


def rounding_error(x: Tensor, dtype: torch.dtype, by: str | int, symmetric: bool = True) -> float:
    """The relative error of `x` itself, quantized and restored."""
    stored = hpclab.quantize(x, dtype, by=by, symmetric=symmetric)
    return relative_error(hpclab.dequantize(*stored, by=by), x)


def rounding_table(x: Tensor) -> Table:
    """Each format's error on a matrix, as fewer and fewer of its elements share a scale."""
    formats = {
        "int8": (torch.int8, True),
        "FP8 e4m3": (torch.float8_e4m3fn, True),
        "int4": (INT4, True),
        "int4, zero points": (INT4, False),
    }
    sharers: list[str | int] = ["tensor", "row", 128, 32]
    rows = [
        [name, *(f"{rounding_error(x, dtype, by, symmetric):.1%}" for by in sharers)]
        for name, (dtype, symmetric) in formats.items()
    ]
    return Table(["rounding error", *(f"by {by}" for by in sharers)], rows, ORIGIN)
