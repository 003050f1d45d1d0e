"""TMA's im2col mode: against an H100's answers and torch's windows, and its faults."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import hpclab
from tests.emulator.agreement import hopper, windows
from tests.emulator.agreement.windows import Copy

PADDED = {"lower": (-1, -1), "upper": (-1, -1)}


@pytest.fixture(scope="module")
def recording():
    with np.load(windows.RECORDING) as file:
        return dict(file)


def test_the_recording_is_an_h100s_and_current(recording):
    facts = json.loads(str(recording["facts"]))
    assert "H100" in facts["gpu"]
    again = "record again: python -m " + windows.__name__
    assert facts["fingerprint"] == windows.fingerprint(), again


@pytest.mark.parametrize("name", windows.CASES)
def test_the_emulator_gives_the_recorded_answers(name, recording):
    np.testing.assert_array_equal(windows.run(name, "cpu"), recording[name])


@pytest.mark.gpu
def test_the_emulator_gives_this_gpus_answers():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper")
    for name in windows.CASES:
        np.testing.assert_array_equal(windows.run(name, "cpu"), windows.run(name, "cuda"), name)


def test_a_copy_is_a_tile_of_torchs_matrix_of_windows():
    copy = Copy((0, -1, -1, 8), (2, 1), **PADDED, stride=(2, 3), box=(27, 16))
    images = windows.numbered("cpu")[..., 8:].permute(0, 3, 1, 2).float()
    matrix = F.unfold(images, 3, padding=1, stride=(2, 3)).view(3, 16, 3, 3, -1)
    tile = windows.load(copy, "cpu").view(torch.int16)[: 27 * 16].view(3, -1, 16)
    assert torch.equal(tile.float(), matrix[:, :, 2, 1].mT)


@pytest.mark.parametrize(
    ("run", "copy", "words"),
    [
        (windows.load, Copy((0, 0, 6, 0), **PADDED), "corner at x = 6, .* from -1 to 5"),
        (windows.load, Copy((0, -2, 0, 0), **PADDED), "corner at y = -2"),
        (windows.load, Copy((0, 0, 0, 0), (256, 0)), "from 0 to 255"),
        (windows.load, Copy((0, 0, 0, 4)), "multiple of 8"),
        (windows.store, Copy((0, 0, 0, 0), **PADDED), "Only loads may have padding"),
        (windows.store, Copy((-1, 0, 0, 0)), "start before the tensor"),
    ],
)
def test_a_wrong_copy_is_a_fault(run, copy, words):
    with pytest.raises(hpclab.KernelError, match=words):
        run(copy, "cpu")


def test_a_map_and_a_copy_must_have_the_same_mode():
    images, out = windows.numbered("cpu"), torch.zeros(windows.WORDS, dtype=torch.int32)
    tiled, im2col = hpclab.TensorMap(images, (1, 1, 4, 8)), hpclab.TensorMap.im2col(images, (4, 8))
    with pytest.raises(hpclab.KernelError, match="copy is in im2col mode, and its map in tiled"):
        windows.kernel_of("load")(1, 32, (tiled, 0, bytes(12), 0, 0, 64, out))
    with pytest.raises(hpclab.KernelError, match="copy is in tiled mode, and its map in im2col"):
        hopper.kernel_of("load")(1, 32, (im2col, 3, bytes(20), 0, 64, out))


@pytest.mark.parametrize(
    ("shape", "box", "settings", "words"),
    [
        ((5, 7, 8), (4, 8), {}, r"\[images, rows, columns, channels\]"),
        ((1, 5, 7, 8), (1, 1, 4, 8), {}, "1024 pixels by"),
        ((1, 5, 7, 8), (4, 8), {"lower": (0, -129)}, r"`lower` must be .* not \(0, -129\)"),
        ((1, 5, 7, 8), (4, 8), {"stride": (9, 1)}, "`stride` must be from 1 to 8"),
        ((1, 5, 7, 8), (4, 8), {"upper": (-5, 0)}, r"no window in images of \(5, 7\)"),
        ((1, 5, 7, 8), (4, 8), {"stride": 2}, "two integers each"),
        ((1, 5, 7, 3), (4, 8), {}, "Pad the rows"),
    ],
)
def test_a_wrong_map_is_refused(shape, box, settings, words):
    with pytest.raises((TypeError, ValueError), match=words):
        hpclab.TensorMap.im2col(torch.empty(shape, dtype=torch.int16), box, **settings)
