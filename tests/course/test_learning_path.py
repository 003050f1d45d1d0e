"""`hpclab check` shows which exercises the learner has passed."""

import datetime
import shutil
from pathlib import Path

import pytest

from hpclab import cli
from hpclab.course import learning_path, lesson
from hpclab.course.exercise_views import solution_path
from hpclab.course.lessons import all_lessons

AXPY = lesson("01").exercise("axpy")
SOLUTION = solution_path(AXPY).read_text()
OWN = SOLUTION.replace("i < n", "n > i")


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def progress(capsys):
    assert cli.main(["check"]) == 0
    return capsys.readouterr().out


def test_a_pass_moves_the_learner_on_and_a_later_failure_does_not_undo_it(capsys):
    before = progress(capsys)
    assert "beginner 0 of 10" in before and "Next: hpclab check axpy" in before
    assert AXPY.check(OWN) and not AXPY.check()
    after = progress(capsys)
    assert "beginner 1 of 10; intermediate 0 of" in after and "Next: hpclab check add_bias" in after
    assert datetime.date.today().isoformat() in after.splitlines()[1]


def test_the_shipped_solution_is_no_progress():
    assert AXPY.check("// mine\r\n" + SOLUTION.replace("\n", "\r\n"))
    assert learning_path.passed_on("axpy") is None


def test_a_mended_starter_counts_although_it_has_the_solutions_code():
    add_bias = lesson("01").exercise("add_bias")
    mended = add_bias.path.read_text().replace("&&", "||").replace("row * rows", "row * cols")
    assert add_bias.check(mended)
    assert learning_path.passed_on("add_bias")


def test_a_pass_in_format_1_is_read_and_kept():
    learning_path.folder().mkdir(parents=True)
    shutil.copy(
        Path(__file__).parent / "formats" / "1" / "passed" / "axpy.json", learning_path.folder()
    )
    assert AXPY.check(OWN)
    assert learning_path.passed_on("axpy") == "2026-01-02"


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"format": 1}', b"\xff\xfe\x00"])
def test_a_damaged_note_is_named_and_a_new_pass_mends_it(damage, capsys):
    learning_path.folder().mkdir(parents=True)
    (learning_path.folder() / "axpy.json").write_bytes(damage)
    with pytest.warns(UserWarning, match="axpy.json is damaged"):
        assert "beginner 0 of" in progress(capsys)
        assert AXPY.check(OWN)
    assert learning_path.passed_on("axpy")


def test_a_folder_that_cannot_be_written_leaves_the_verdict_alone(tmp_path):
    (tmp_path / "state").write_text("a file")
    with pytest.warns(UserWarning, match="could not note that axpy passed"):
        assert AXPY.check(OWN)


def test_the_stages_hold_every_lesson_in_order():
    numbers = [number for stage in learning_path.STAGES.values() for number in stage]
    assert numbers == [each.number for each in all_lessons()]
