"""Lesson 06's slice of a real model, and the claims that the lesson makes from it."""

import numpy as np
import pytest
import torch

from hpclab.course import lesson

LESSON = lesson("06")
accuracy = LESSON.load("accuracy.py")


def test_the_slice_is_small_and_whole():
    assert accuracy.SLICE.stat().st_size < 1_000_000
    for weight, input, reach in accuracy.load().values():
        assert (len(weight), len(input)) == (64, 80)
        assert weight.shape[1:] == input.shape[1:] == reach.shape
        assert all(x.isfinite().all() and x.any() for x in (weight, input, reach))


def test_a_newer_or_damaged_slice_is_refused_by_name(tmp_path):
    file, whole = tmp_path / "slice.npz", accuracy.SLICE.read_bytes()
    np.savez(file, format=2)
    with pytest.raises(ValueError, match=r"slice\.npz has format 2"):
        accuracy.load(file=file)
    for damaged in b"", b"text", whole[:5000], whole[:5000] + bytes(100) + whole[5100:]:
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"slice\.npz is damaged"):
            accuracy.load(file=file)


def test_smoothing_keeps_the_product_and_tames_outlier_channels(device):
    layer = accuracy.load(device)["q_proj"]
    assert layer.reach.max() > 10 * layer.reach.median()
    assert accuracy.relative_error(layer.smoothed().exact(), layer.exact()) < 2**-8
    schemes = [each for each in accuracy.SCHEMES if each.name.startswith("W8A8")]
    found = {name: row["q"] for name, row in accuracy.errors({"q": layer}, schemes).items()}
    assert found["W8A8 by tensor"] > found["W8A8 by row"] > 2 * found["W8A8 by row, smoothed"] > 0


def test_smaller_groups_and_zero_points_lose_less():
    weight = accuracy.load()["q_proj"].weight
    ways = [("row", True), (32, True), (32, False)]
    by_row, by_group, lopsided = (accuracy.rounding_error(weight, torch.int4, *way) for way in ways)
    assert 0.2 > by_row > by_group > lopsided > 0.05


@pytest.mark.slow
def test_the_script_cuts_the_shipped_slice(tmp_path):
    try:
        LESSON.load("data/cut.py").cut(tmp_path / "again.npz")
    except OSError as error:
        pytest.skip(f"needs to download the model: {error}")
    again = accuracy.load(file=tmp_path / "again.npz")
    for name, layer in accuracy.load().items():
        assert torch.equal(again[name].weight, layer.weight)
        torch.testing.assert_close(again[name][1:], layer[1:], rtol=2**-7, atol=1e-4)
