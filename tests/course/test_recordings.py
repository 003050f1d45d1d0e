import json
import shutil
from pathlib import Path

import nbformat
import pytest
import torch

from hpclab.cli import main
from hpclab.course import counters, fingerprints, plots, profiler, recordings, reports
from hpclab.course.ladder import Ladder
from hpclab.course.lessons import Lesson, all_lessons
from hpclab.course.views import LessonView
from hpclab.ops.kernels import LESSONS
from tests.course.toy_lesson import KERNEL, write_lesson

FORMAT_1 = Path(__file__).parent / "formats" / "1"  # as that version wrote it: never edit these


@pytest.fixture
def toy(tmp_path, monkeypatch):
    lesson = Lesson(write_lesson(tmp_path))
    monkeypatch.chdir(lesson.folder)
    return lesson


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def recorded(toy):
    """The toy lesson, with a shipped recording that matches its source."""
    data = json.loads((FORMAT_1 / "transpose.json").read_text()) | {"name": "neg", "yardstick": []}
    marks = fingerprints.of_ladder(toy, toy.ladders[0]).items()
    pairs = zip(data["steps"], marks, strict=False)
    data["steps"] = [step | {"name": name, "fingerprint": mark} for step, (name, mark) in pairs]
    recordings.save(toy.folder / "results" / "h100", data)
    return toy


def test_format_1_still_opens(toy):
    shutil.copytree(FORMAT_1, toy.folder / "results" / "old")
    ladder = recordings.load(toy, "transpose", "old")
    timings = reports.timing_table(ladder, ["tiled"], ())
    assert timings.rows[0][:3] == ["tiled", "a tile in shared memory", "334.7"]
    counts = reports.counter_table(ladder, ["tiled"], list(counters.COLUMNS), ())
    assert dict(zip(counts.columns, counts.rows[0], strict=True))["bank conflicts"] == 31 * 2**21
    assert plots.ladder_plot(ladder).png.startswith(b"\x89PNG")
    assert ladder.data["yardstick"][0]["case"] == "transpose"
    assert recordings.load(toy, "roofline", "old").data["data"][0]["operations"] == 2**27


@pytest.mark.parametrize("lesson", all_lessons(LESSONS), ids=lambda lesson: lesson.number)
def test_the_shipped_recording_is_whole(lesson):
    groups = lesson.select()
    files = {path.stem for path in (lesson.folder / "results" / "h100").iterdir()}
    assert files == {group.name for group in groups}
    for group in groups:
        recording = recordings.load(lesson, group.name)
        assert "H100" in recording.origin
        if isinstance(group, Ladder):
            assert all(step["counters"] and step["us"] > 0 for step in recording.data["steps"])
        for case in group.yardstick:
            assert set(recording.yardstick(case)["peers"]) == set(case.work.peers)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "there is no recording"),
        ('{"format": 1, "gp', "is damaged"),
        ("[]", "is not a recording"),
        ('{"format": 1}', "is not a recording"),
        ('{"format": 2}', "needs a newer hpclab"),
    ],
)
def test_a_bad_recording_is_named(recorded, text, words):
    path = recorded.folder / "results" / "h100" / "neg.json"
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(recordings.RecordingError, match=words):
        recordings.load(recorded, "neg")


def test_only_a_change_of_code_or_launch_outdates_a_step(recorded, no_gpu):
    ladder = LessonView(recorded).ladder("neg")
    source = recorded.folder / "kernels" / "neg" / "1_plain.cu"

    def labelled():
        shown = [ladder.measure(), ladder.counters("final", "blocks"), ladder.plot()]
        return [repr(each).count(recordings.OUTDATED) for each in shown]

    source.write_text("// A new comment.\n" + KERNEL.replace("  ", "\t"))
    assert labelled() == [0, 0, 0]
    source.write_text(KERNEL.replace("-x[i]", "0 - x[i]"))
    assert labelled() == [1, 1, 1]
    source.write_text(KERNEL)
    recorded.load("steps.py").BLOCK = 256
    assert labelled() == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA A100-SXM4-40GB", "a100"),
        ("NVIDIA GeForce RTX 4090", "rtx-4090"),
        ("Tesla T4", "t4"),
    ],
)
def test_gpu_labels(name, label):
    assert recordings.gpu_label(name) == label


def test_the_profiler_says_why_it_cannot_count():
    with pytest.raises(profiler.ProfilerError, match="administrators") as caught:
        profiler.parse_report("==ERROR== ERR_NVGPUCTRPERM - no permission", "", 1)
    assert "NVreg_RestrictProfilingToAdminUsers=0" in caught.value.remedy
    with pytest.raises(profiler.ProfilerError, match="LibraryNotLoaded"):
        profiler.parse_report("==ERROR== Failed to initialize: LibraryNotLoaded", "", 9)


def test_run_checks_the_steps_and_shows_the_recording(recorded, no_gpu, capsys):
    assert main(["run", "09"]) == 0
    output = capsys.readouterr().out
    assert "all 2 steps agree" in output
    assert "Recorded on an NVIDIA H100" in output
    (recorded.folder / "kernels/neg/1_plain.cu").write_text(KERNEL.replace("-x", "x"))
    assert main(["run", "toy"]) == 2
    assert "neg/1_plain.cu is wrong" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run 08", "no lesson '08': choose from 09_toy"),
        ("run 09 relu", "has no 'relu': choose from neg"),
        ("bench relu", "no case 'relu': choose from 09, neg-f32"),
        ("record 09", "recording needs a GPU"),
    ],
)
def test_a_wrong_command_gets_one_line(recorded, no_gpu, capsys, arguments, words):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_bench_without_a_gpu_shows_the_recording(no_gpu, capsys):
    assert main(["bench", "gelu-bf16"]) == 0
    output = capsys.readouterr().out
    assert "gelu-bf16" in output
    assert "relu-f32" not in output
    assert "Recorded on an NVIDIA H100" in output


def test_refresh_keeps_the_outputs_that_need_a_gpu(toy, no_gpu):
    assert main(["refresh", "09"]) == 0
    notebook = nbformat.read(toy.notebook, 4)
    assert notebook.cells[0].outputs[0].data["text/plain"] == "42"
    assert notebook.cells[1].outputs[0].text == "on a GPU\n"

    notebook.cells[0].source = "1 / 0"
    nbformat.write(notebook, toy.notebook)
    before = toy.notebook.read_bytes()
    assert main(["refresh", "09"]) == 2
    assert toy.notebook.read_bytes() == before


@pytest.mark.gpu
def test_a_learners_recording_leaves_the_shipped_one(recorded):
    shipped = [recorded.folder / "results" / "h100" / "neg.json", recorded.notebook]
    before = [path.read_bytes() for path in shipped]
    assert main(["record", "09"]) == 0
    assert [path.read_bytes() for path in shipped] == before
    (own,) = (recorded.folder / "results").glob("my-*")
    assert {path.name for path in own.iterdir()} == {"neg.json", "toy.ipynb"}
    recording = recordings.load(recorded, "neg", own.name)
    assert not recording.outdated_steps(recorded, recorded.ladders[0])
    assert recording.data["yardstick"][0]["peers"]["eager"] > 0


@pytest.mark.gpu
def test_without_ncu_the_lesson_goes_on_with_recorded_counters(recorded, monkeypatch):
    monkeypatch.setattr(profiler, "find_program", lambda name: None)
    note = LessonView(recorded).ladder("neg").counters("final", "blocks").note
    assert "Recorded on an NVIDIA H100" in note
    assert "(ncu) is not installed" in note


def test_recordings_of_several_days_name_their_gpu_once():
    days = ["2026-03-02", "2026-03-09", "2026-03-01"]
    several = [recordings.Recording({"gpu": "NVIDIA L4", "date": day}) for day in days]
    assert several[0].origin == "Recorded on an NVIDIA L4, 2026-03-02."
    assert recordings.origin_of(several) == "Recorded on an NVIDIA L4, 2026-03-01 to 2026-03-09."
