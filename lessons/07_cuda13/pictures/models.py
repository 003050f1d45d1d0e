"""Where a whole model's time goes, and what its recordings say beside its peers'."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpclab.course import recordings
from hpclab.course.display import Picture, Table
from hpclab.course.lessons import Lesson
from hpclab.course.plots import BLUE, GREEN, GREY, INK, ORANGE, PEER_NAMES, PINK, SKY, figure

from ..ladders.kernel_times import FAMILIES, by_family, family_of, maker_of, short_name
from ..ladders.resnet import RESNET
from ..ladders.training import LLAMA_TRAINING, MOST_MEMORY

Stages = Sequence[Mapping[str, Any]]
COLOURS = dict(zip(FAMILIES, (BLUE, SKY, GREEN, PINK, ORANGE), strict=True))


def _stack(drawing: Any, axes: Any, labels: Sequence[str], stages: Stages) -> str:
    """A bar for each stage, cut by family. Gives the same in words."""
    times = [by_family(stage["kernels"]) for stage in stages]
    totals, left = [sum(each.values()) for each in times], np.zeros(len(stages))
    digits = int(max(totals) < 100)
    for family, colour in COLOURS.items():
        widths = np.array([each[family] for each in times])
        if widths.max() > 0.005 * max(totals):
            bars = axes.barh(labels, widths, 0.7, left, color=colour, label=family)
            texts = [f"{ms:.{digits}f}" * bool(ms > 0.04 * max(totals)) for ms in widths]
            ink = "white" if colour in (BLUE, GREEN) else INK
            axes.bar_label(bars, texts, label_type="center", fontsize=8, color=ink)
        left += widths
    for row, total in enumerate(totals):
        axes.text(total, row, f" {total:.{digits}f}", va="center", color=INK)
    axes.set(xlabel="time in kernels (ms)", xlim=(0, 1.1 * max(totals)))
    axes.invert_yaxis()
    drawing.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False, fontsize=9)
    return ". ".join(
        f"{label}: " + ", ".join(f"{name} {ms:.{digits}f}" for name, ms in each.items() if ms)
        for label, each in zip(labels, times, strict=True)
    )


def losses(patched: Sequence[float], plain: Sequence[float]) -> Picture:
    """The loss at each step of one model's training, with and without the patch."""
    drawing, axes = figure(2.8)
    axes.semilogy(plain, color=GREY, linewidth=3, label="PyTorch's kernels")
    axes.semilogy(patched, "o", color=BLUE, markersize=4, label="hpclab's kernels")
    axes.set(xlabel="step", ylabel="loss")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(frameon=False, fontsize=9)
    gap = max(abs(a - b) for a, b in zip(patched, plain, strict=False))
    fall = f"The loss falls from {patched[0]:.2f} to {patched[-1]:.2f} in {len(patched) - 1} steps"
    return Picture.of(drawing, f"{fall}, within {gap:.0e} of the unpatched model's.")


def training_step(stages: Stages, origin: str) -> Picture:
    """The study `llama_training`."""
    drawing, (time, memory) = figure(
        3.3, columns=2, sharey=True, width_ratios=(3, 1), origin=origin
    )
    labels = [f"+ {stage['family']}" if stage["family"] else "transformers" for stage in stages]
    words, peaks = _stack(drawing, time, labels, stages), [stage["peak_gib"] for stage in stages]
    bars = memory.barh(labels, peaks, 0.7, color=GREY)
    memory.bar_label(bars, fmt="{:.1f}", padding=2, color=INK)
    memory.set(xlabel="peak memory (GiB)", xlim=(0, 1.35 * max(peaks)))
    sizes = ", ".join(f"{peak:.1f}" for peak in peaks)
    return Picture.of(drawing, f"Milliseconds of a training step. {words}. Peak GiB: {sizes}.")


def inference(forms: Stages, origin: str) -> Picture:
    """The study `resnet`."""
    drawing, axes = figure(2.6, origin=origin)
    words = _stack(drawing, axes, [form["form"] for form in forms], forms)
    return Picture.of(drawing, f"Milliseconds of ResNet-50 on a batch. {words}.")


def kernels(stage: Mapping[str, Any], origin: str, count: int = 12) -> Table:
    """The longest kernels of one stage of either study, with a template's instances as one."""
    sums: dict[tuple[str, str, str], Any] = {}
    for each in stage["kernels"]:
        key = short_name(each["name"])[:48], maker_of(each["name"]), family_of(each["name"])
        sums[key] = sums.get(key, 0) + np.array([each["calls"], each["us"] / 1e3])
    longest = sorted(sums.items(), key=lambda item: -item[1][1])[:count]
    rows = [[*key, f"{calls:.0f}", f"{ms:.2f}"] for key, (calls, ms) in longest]
    borrowed = sum(e["calls"] for e in stage["kernels"] if maker_of(e["name"]) == "a library")
    launches = sum(each["calls"] for each in stage["kernels"])
    note = f"Of {launches} launches, {borrowed} are from cuBLAS, cuDNN or FlashAttention. {origin}"
    return Table(["kernel", "from", "family", "launches", "ms"], rows, note)


def beside_peers() -> Table:
    """Both models' times and peak memory, from the shipped recording."""
    rows = []
    opened = []
    for study in LLAMA_TRAINING, RESNET:
        recording = recordings.load(Lesson(Path(__file__).parents[1]), study.name)
        (case,), (row,) = study.yardstick, recording.data["yardstick"]
        opened.append(recording)
        work = row["work"].partition(", with ")[0]  # the rest is true of hpclab's row alone
        work += f" ({recordings.OUTDATED})" * recordings.yardstick_is_outdated(row, case)
        times, peaks = (
            row["peers"] | row.get("beside", {}) | {"hpclab": row["us"]},
            row.get("peak_gib"),
        )
        for name, us in times.items():
            memory = f"{peaks[name]:.1f} ({peaks[name] / peaks['eager']:.2f}×)" if peaks else ""
            speed = f"{times['eager'] / us:.2f}×"
            rows.append([work, PEER_NAMES.get(name, name), f"{us / 1e3:,.1f}", speed, memory])
            work = ""
    origin = recordings.origin_of(opened)
    note = f"Training must stay within {MOST_MEMORY}× PyTorch's memory. {origin}"
    return Table(["model", "run by", "ms", "speed", "peak GiB"], rows, note)
