"""The benchmark's parts run and report. What they measure is not held to a bar here."""

import pytest

from hpclab.course import emulator_bench
from hpclab.course.lessons import find_lesson


def test_a_figure_over_its_bar_is_marked():
    rows = [emulator_bench._row(("case", value, "s", bar)) for value, bar in ((3, 3), (3.1, 3))]
    assert [row[-1] for row in rows] == ["met", "MISSED"]


def test_each_size_is_held_to_the_one_before(monkeypatch):
    monkeypatch.setattr(emulator_bench, "_SCALED_STEPS", [("transpose", "naive")])
    cases, times, _, bars = zip(*emulator_bench._scaling(find_lesson("01")), strict=True)
    assert [case.split()[2] for case in cases] == ["6,144", "61,440", "614,400"]
    assert bars == (None, *(emulator_bench.GROWTH * time for time in times[:2]))


def test_a_ladder_for_one_row_is_not_enlarged():
    lesson = find_lesson("03")
    rows = {each.name: emulator_bench._largest(lesson, each)[0] for each in lesson.ladders}
    assert rows == {"sgemm": 1280, "tensor": 2560, "gemv": 1}


@pytest.mark.slow
def test_every_part_reports(monkeypatch):
    monkeypatch.setattr(emulator_bench, "all_lessons", lambda: [find_lesson("01")])
    cases = "\n".join(row[0] for row in emulator_bench.run().rows)
    assert all(
        part in cases for part in ("check axpy", "01's elementwise.ipynb", "100x", "peak memory")
    )
