"""Convolutions with enough channels for Hopper's kernels. Each row runs on the portable one too."""

import dataclasses

from tests.ops.cases import convolution
from tests.ops.cases.convolution import (
    BF16,
    F16,
    FORWARD,
    GPU,
    SANITIZE,
    SPECIAL,
    conv1d,
    conv2d,
    conv_transpose2d,
    fused,
    layer,
    nhwc,
    random,
    with_residual,
    with_values,
)

PATCHES = layer(3, 40, 72, (15, 14), view=nhwc)
WINDOWS = layer(2, 72, 40, (5, 7), view=nhwc)
POINTWISE = layer(2, 64, 64, (5, 6), (1, 1), view=nhwc)


def cropped(make):
    """No stride leads from one row of the images, or of a filter, to the next."""
    x, w = nhwc(make.randn(2, 48, 7, 8)), nhwc(make.randn(40, 40, 3, 3))
    return x[:, 8:, 1:-1, 2:], w[..., :2]


def one_image_for_all(make):
    return nhwc(make.randn(1, 32, 4, 5)).expand(3, -1, -1, -1), nhwc(make.randn(32, 32, 2, 2))


# The emulator's rows have one dtype and no activation, so that they share few kernels.
SMALL = [
    conv2d("windows", WINDOWS, (BF16,), case=SANITIZE, padding=1),
    conv2d("windows-strided", WINDOWS, (BF16,), case=SANITIZE, stride=(2, 3), padding=(1, 2),
           dilation=(1, 2)),
    conv2d("windows-1x1-strided", POINTWISE, (BF16,), stride=2),
    conv2d("windows-same-even-filter", layer(1, 32, 32, (4, 5), (4, 2), view=nhwc), (BF16,),
           padding="same", dilation=(1, 3)),
    conv2d("windows-wide-padding", POINTWISE, (BF16,), padding=(2, 3)),
    conv2d("windows-odd-channels", layer(1, 35, 32, (4, 5), view=nhwc), (BF16,)),
    conv2d("windows-cropped", cropped, (BF16,)),
    conv2d("windows-expanded", one_image_for_all, (BF16,), case=FORWARD),
    conv2d("windows-special-values", with_values(WINDOWS, 0, SPECIAL), (BF16,), padding=1),
    conv1d("windows", layer(2, 32, 40, (70,), (5,), view=nhwc), (BF16,), stride=2, padding=3),
    conv_transpose2d("windows", random((1, 32, 3, 3), (32, 40, 4, 4), (40,), view=nhwc), (BF16,),
                     stride=2, padding=1, output_padding=(1, 0)),
    conv_transpose2d("windows-gaps", random((1, 32, 3, 2), (32, 32, 2, 1), (32,), view=nhwc),
                     (BF16,), stride=(3, 2), dilation=2, output_padding=(2, 1)),
    fused("windows", with_residual(POINTWISE, (2, 64, 5, 6), nhwc), BF16, None, case=SANITIZE),
    fused("windows-nchw", with_residual(layer(1, 64, 32, (4, 5)), (1, 32, 2, 3)), BF16, None),
    fused("patches", with_residual(PATCHES, (3, 72, 15, 16), nhwc), BF16, None,
          case=SANITIZE | FORWARD, padding=(1, 2)),
    conv2d("patches-special-values", with_values(layer(2, 32, 32, (16, 8), view=nhwc), 0, SPECIAL),
           (BF16,), case=SANITIZE, padding=1),
]  # fmt: skip

LARGE = [
    conv2d("patches-many-tiles", layer(40, 64, 64, (56, 56), view=nhwc), (F16,), case=GPU,
           padding=1),
    conv2d("patches-deep-gradient", layer(5, 136, 40, (26, 16), view=nhwc), (BF16,), case=GPU,
           padding=(0, 1)),
    conv2d("windows-many-tiles", layer(90, 136, 264, (14, 15), view=nhwc), (BF16,), case=GPU,
           padding=1),
    conv2d("windows-many-phases", layer(40, 128, 128, (29, 28), view=nhwc), (BF16,), case=GPU,
           stride=2, padding=1),
    fused("patches", with_residual(layer(20, 64, 64, (56, 50), view=nhwc), (20, 64, 56, 50), nhwc),
          BF16, "relu", case=GPU, padding=1),
    fused("windows", with_residual(layer(50, 64, 256, (28, 28), (1, 1), view=nhwc),
                                   (50, 256, 28, 28), nhwc), BF16, "relu", case=GPU),
    fused("windows", with_residual(layer(2, 64, 40, (9, 9)), (2, 40, 7, 7)), F16, "gelu", case=GPU),
]  # fmt: skip

# On an H100 these rows, which are meant for the portable kernel's larger tiles, would miss it.
LARGE_TILES = [
    dataclasses.replace(case, dtypes=(BF16,))
    for case in convolution.LARGE
    if case.name.endswith("-filters")
]

CASES = [
    *(dataclasses.replace(case, target="sm_90") for case in SMALL + LARGE),
    *(
        dataclasses.replace(
            case, name=f"{case.name}-portable", target="sm_80", gpu_only=True, sanitize=False
        )
        for case in SMALL + LARGE_TILES
    ),
]
