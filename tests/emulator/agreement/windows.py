"""Runs the kernels of windows.cu on either back end, and records a GPU's answers.

On an H100, from the repository's root: python -m tests.emulator.agreement.windows
"""

import argparse
import functools
import hashlib
import json
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import hpclab
from hpclab.runtime import driver
from hpclab.runtime.source import without_comments

SOURCE = Path(__file__).with_name("windows.cu")
RECORDING = Path(__file__).with_name("h100_windows.npz")
WORDS = 1024
SHAPE = 3, 5, 7, 24  # images, rows, columns and channels


class Copy(NamedTuple):
    """All is in torch's order of dimensions."""

    first: tuple  # the image, the window's corner, and the channel
    tap: tuple = (0, 0)
    lower: tuple = (0, 0)
    upper: tuple = (0, 0)
    stride: tuple = (1, 1)
    box: tuple = (64, 16)
    swizzle: int = 0
    every: int = 1  # the images are a view of every so-many-th row and column


LOADS = {
    "pixels": Copy((0, 1, 2, 8)),
    "first tap": Copy((0, -1, -1, 0), (0, 0), (-1, -1), (-1, -1)),
    "last tap": Copy((1, 3, 5, 0), (2, 2), (-1, -1), (-1, -1)),
    "axes differ": Copy((0, 0, -1, 0), (1, 3), (0, -2), (-1, 1)),
    "strided": Copy((0, 1, 2, 0), (1, 0), (-1, -1), (-1, -1), (2, 3)),
    "off the stride": Copy((0, 0, 1, 0), (0, 1), (-1, -1), (-1, -1), (2, 3)),
    "one window": Copy((0, 0, 0, 0), (4, 6), (0, 0), (-4, -6)),
    "cropped": Copy((0, 2, 3, 0), (0, 1), (1, 2), (0, -1)),
    "all padding": Copy((0, 6, -4, 0), (0, 0), (6, -4), (3, -8)),
    "far tap": Copy((0, -128, -128, 0), (129, 130), (-128, -128), (-128, -128)),
    "furthest tap": Copy((0, 0, 0, 0), (255, 255)),
    "past the channels": Copy((0, 0, 3, 8), box=(32, 64), swizzle=128),
    "past the images": Copy((2, 3, 1, 0), swizzle=32),
    "after the images": Copy((4, 0, 0, 0)),
    "long": Copy((0, 0, 0, 16), (0, 0), (-2, -2), (2, 2), box=(256, 8)),
    "view": Copy((0, 1, 1, 0), every=2),
}
STORES = {name: LOADS[name] for name in ("pixels", "past the channels", "past the images", "view")}
TAPS = (0, 1, 5, 7)
# For each rule of the driver, a map that just keeps it and one that breaks it.
RULES = [
    *(Copy((), lower=(0, n)) for n in (-128, -129, 6, 7)),
    *(Copy((), upper=(n, 0)) for n in (127, 128, -4, -5)),
    *(Copy((), stride=(1, n)) for n in (8, 9, 0)),
    *(Copy((), box=box) for box in ((1024, 8), (1025, 8), (0, 8), (8, 256), (8, 264), (8, 12))),
    *(Copy((), box=(8, n), swizzle=128) for n in (64, 72)),
]


@functools.cache
def kernel_of(name):
    return hpclab.Module(path=SOURCE).get_function(name)


def numbered(device):
    return torch.arange(1, math.prod(SHAPE) + 1, dtype=torch.int16, device=device).view(SHAPE)


def map_of(copy, images):
    walk = {"lower": copy.lower, "upper": copy.upper, "stride": copy.stride}
    view = images[:, :: copy.every, :: copy.every]
    return hpclab.TensorMap.im2col(view, copy.box, copy.swizzle, **walk)


def _arguments(copy, images):
    return map_of(copy, images), copy.first[3], np.array(copy.first[2::-1], np.int32)


def load(copy, device):
    out = torch.zeros(WORDS, dtype=torch.int32, device=device)
    args = *_arguments(copy, numbered(device)), *copy.tap[::-1], 2 * math.prod(copy.box), out
    kernel_of("load")(1, 64, args)
    return out


def store(copy, device):
    buffer = torch.zeros(SHAPE[0] + 2, *SHAPE[1:], dtype=torch.int16, device=device)
    kernel_of("store")(1, 64, _arguments(copy, buffer[1:-1]))
    return buffer


def multiply(tap, device):
    """Small integers, whose sums are exact."""
    values = (torch.arange(132 * 64) ** 2 % 251 % 7 - 3).view(132, 64).half().to(device)
    maps = [hpclab.TensorMap(part, part.shape, 128) for part in values.split(100)]
    out = torch.zeros(64, 32, device=device)
    kernel_of("multiply")(1, 128, (*maps, tap, out))
    return out


def _accepted(device):
    """Which of `RULES` make a map: on a GPU by the driver's word, and elsewhere by hpclab's."""
    images = numbered(device)

    def accepts(copy):
        try:
            if device.type == "cuda":
                steps = [2 * stride for stride in images.stride()[::-1]]
                walk = [pair[::-1] for pair in (copy.lower, copy.upper, copy.stride)]
                layout = SHAPE[::-1], steps, copy.box[::-1], copy.swizzle, walk
                driver.encode_tensor_map(images.data_ptr(), 1, *layout)
            else:
                map_of(copy, images)
        except (driver.DriverError, ValueError):
            return False
        return True

    return torch.tensor([accepts(rule) for rule in RULES])


CASES = {
    **{f"load {name}": functools.partial(load, copy) for name, copy in LOADS.items()},
    **{f"store {name}": functools.partial(store, copy) for name, copy in STORES.items()},
    **{f"tap {tap}": functools.partial(multiply, tap) for tap in TAPS},
    "rules": _accepted,
}


def run(name, device):
    """The bytes that a case leaves."""
    return CASES[name](torch.device(device)).cpu().view(torch.uint8).numpy()


def fingerprint():
    """A hash of the kernels and the cases, which tells whether the recording still applies."""
    code = re.sub(r"\s+", "", without_comments(SOURCE.read_text()))
    return hashlib.sha256(ascii((code, SHAPE, LOADS, STORES, TAPS, RULES)).encode()).hexdigest()


def record(path):
    facts = {"gpu": torch.cuda.get_device_name(), "fingerprint": fingerprint()}
    answers = {name: run(name, "cuda") for name in CASES}
    np.savez_compressed(path, facts=json.dumps(facts), **answers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RECORDING, help="the file to write")
    path = parser.parse_args().out
    if not torch.cuda.is_available():
        parser.error("there is no GPU to record")
    record(path)
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
