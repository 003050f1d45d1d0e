"""dropout, against a model of its generator in NumPy."""

import numpy as np
import torch

import hpclab
from hpclab.ops.elementwise.dropout import DROPOUT
from tests.ops.case import FLOATS, INF, NAN, Case

F32, F16, BF16 = FLOATS
SEED = 0x1234_5678_9ABC_DEF0


def kept(seed, count, p, first=0):
    """Whether each of `count` elements from `first`, a multiple of 4, is kept."""
    low, draws = np.uint64(2**32 - 1), np.arange(first // 4, -(-(first + count) // 4), dtype="u8")
    x, y, z, w = draws & low, draws >> 32, 0 * draws, 0 * draws
    for turn in range(7):
        key = (seed + turn * 0x9E3779B9) % 2**32, ((seed >> 32) + turn * 0xBB67AE85) % 2**32
        a, b = x * 0xD2511F53, z * 0xCD9E8D57
        x, y, z, w = (b >> 32) ^ y ^ key[0], b & low, (a >> 32) ^ w ^ key[1], a & low
    return torch.from_numpy(np.stack([x, y, z, w], 1).ravel()[:count] >= p * 2**32)


def seeded(label, inputs, p=0.3, **options):
    def operator(x):
        return DROPOUT(x, torch.full((1,), SEED, device=x.device), p)

    def reference(x):
        mask = kept(SEED, x.numel(), p).view(x.shape).to(x.device)
        return x * mask * (1 / (1 - p) if p < 1 else 0)

    return Case(f"dropout-{label}", operator, reference, inputs, **options)


def shaped(*shape):
    return lambda make: (make.randn(*shape),)


CASES = [
    # The contract's tests compare one call with another, so this one draws but drops nothing.
    Case(
        "dropout-typical",
        lambda x: hpclab.dropout(x, 1e-12),
        lambda x: x * 1,
        shaped(3, 7, 9),
        typical=True,
    ),
    seeded("rows", shaped(33, 129), derivatives=2),
    seeded("transposed", lambda make: (make.randn(33, 40).T,), dtypes=(BF16,)),
    seeded("everything", shaped(33), 1.0, dtypes=(BF16,)),
    seeded("special", lambda make: (make.values([NAN, INF, -INF, -0.0, 1e-40] * 9),)),
    *(
        seeded(f"shape-{shape}", shaped(*shape), dtypes=(BF16,))
        for shape in [(), (0,), (1,), (31,), (1025,)]
    ),
]
