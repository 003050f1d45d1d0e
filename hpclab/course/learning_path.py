"""The course's three stages, and which exercises the learner has passed.

A pass is a small file of its own in the user's state folder. So it outlives a copy of the lessons,
and two notebooks that pass at once cannot lose each other's.
"""

import datetime
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from hpclab.course.display import Table
from hpclab.course.exercise import exercises_of
from hpclab.course.lessons import Lesson
from hpclab.runtime.files import write_atomically

FORMAT = 1
STAGES = {
    "beginner": ("01", "02"),
    "intermediate": ("03", "04", "05"),
    "expert": ("06", "07"),
}
_BEYOND = "further"  # the stage of a lesson that the learner added


def stage_of(lesson: Lesson) -> str:
    return next((name for name, numbers in STAGES.items() if lesson.number in numbers), _BEYOND)


def folder() -> Path:
    states = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(states, "hpclab", "passed")


def note_pass(exercise: str) -> None:
    """The first pass stands. A folder that cannot be written must not spoil the verdict."""
    path = folder() / f"{exercise}.json"
    note = {"format": FORMAT, "date": datetime.date.today().isoformat()}
    try:
        if _read(path) is None:
            write_atomically(path, json.dumps(note).encode())
    except OSError as error:
        warnings.warn(f"hpclab could not note that {exercise} passed: {error}", stacklevel=3)


def passed_on(exercise: str) -> str | None:
    """The date of the exercise's first pass, if it has one."""
    return _read(folder() / f"{exercise}.json")


def _read(path: Path) -> str | None:
    try:
        note = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        note = None
    if isinstance(note, dict) and isinstance(note.get("date"), str):
        return note["date"]  # later formats keep this key
    warnings.warn(f"{path} is damaged; passing the exercise again mends it", stacklevel=2)
    return None


def progress_table(lessons: Sequence[Lesson]) -> Table:
    """Every exercise in the order of the path, and below it the tally and what comes next."""
    rows = [
        [stage_of(lesson), lesson.number, each.name, passed_on(each.name) or "", each.title]
        for lesson in lessons
        for each in exercises_of(lesson)
    ]
    passes: dict[str, list[bool]] = {}
    for stage, _, _, date, _ in rows:
        passes.setdefault(stage, []).append(bool(date))
    tally = "; ".join(f"{stage} {sum(each)} of {len(each)}" for stage, each in passes.items())
    left = [name for _, _, name, date, _ in rows if not date]
    advice = f"Next: hpclab check {left[0]}" if left else "That is all of them."
    columns = ["stage", "lesson", "exercise", "passed", "task"]
    return Table(columns, rows, f"\nPassed: {tally}.\n{advice}")
