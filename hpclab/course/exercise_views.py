"""An exercise as a notebook and the command line use it."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from hpclab.course import learning_path
from hpclab.course.display import Markdown, Table, code_block, escape
from hpclab.course.exercise import Exercise, exercises_of
from hpclab.course.grading import Verdict, grade
from hpclab.course.lessons import Lesson
from hpclab.runtime import Module
from hpclab.runtime.source import read_text
from hpclab.runtime.targets import default_device


def exercise_table(lessons: Sequence[Lesson], names: Sequence[str] = ()) -> Table:
    rows = [
        [each.name, lesson.number, each.title, "; ".join(budget.rule for budget in each.budgets)]
        for lesson in lessons
        for each in exercises_of(lesson)
        if not names or each.name in names
    ]
    return Table(["exercise", "lesson", "task", "budget"], rows)


class ExerciseView:
    """One exercise. It displays its task.

    Attributes:
        name: The exercise's name, which is also its kernel's.
        path: The starter, which the learner may edit in place.
    """

    def __init__(self, lesson: Lesson, exercise: Exercise) -> None:
        self._exercise = exercise
        self.name = exercise.name
        self.path = lesson.folder / "exercises" / f"{self.name}.cu"

    def __repr__(self) -> str:
        return "\n\n".join([f"{self.name}: {self._exercise.title}", *self._task()])

    def _repr_markdown_(self) -> str:
        heading = f"**`{self.name}`: {escape(self._exercise.title)}**"
        return "\n\n".join([heading, *map(escape, self._task())])

    def starter(self) -> Markdown:
        """The code to start from."""
        return code_block(read_text(self.path))

    def check(self, code_or_path: str | os.PathLike[str] | None = None) -> Verdict:
        """Judge CUDA source, or a file of it; by default the starter's file as it is now.

        A wrong kernel gives a false verdict, not an exception. A pass is noted for `hpclab check`.

        Raises:
            OSError: The file cannot be read.
        """
        answer = self.path if code_or_path is None else code_or_path
        if not isinstance(answer, (str, os.PathLike)):
            raise TypeError(
                f"`code_or_path` takes CUDA source or a file's path, not {type(answer).__name__}"
            )
        if isinstance(answer, str) and _is_code(answer):
            module = Module(code=answer)
        elif Path(answer).expanduser().is_dir():
            raise IsADirectoryError(f"{answer} is a folder: name a file such as {self.path.name}")
        elif not Path(answer).expanduser().exists():
            raise FileNotFoundError(f"there is no file {answer}")
        else:
            module = Module(path=Path(answer).expanduser())
        return self._judge(module)

    def hint(self, n: int = 1) -> Markdown:
        """The `n`th hint. Each gives away more than the last."""
        hints = self._exercise.hints
        if not isinstance(n, int) or not 1 <= n <= len(hints):
            raise ValueError(f"{self.name} has hints 1 to {len(hints)}, not {n!r}")
        return Markdown(f"Hint {n} of {len(hints)}: {hints[n - 1]}")

    def solution(self) -> Markdown:
        """One answer that passes."""
        return code_block(read_text(solution_path(self)))

    def _judge(self, answer: Module) -> Verdict:
        verdict = grade(self._exercise, answer, default_device())
        if verdict and not self._is_shipped_solution(answer):
            learning_path.note_pass(self.name)
        return verdict

    def _is_shipped_solution(self, answer: Module) -> bool:
        """Comments count, since a starter with its bugs mended may have the very same code."""
        solution = solution_path(self)
        shipped = "".join(read_text(solution).split()) if solution.is_file() else ""
        return bool(shipped) and shipped in "".join(answer._source.text.split())

    def _task(self) -> list[str]:
        """The paragraphs of the starter's opening comment after its title, and the budget."""
        lines = read_text(self.path).splitlines() if self.path.is_file() else []
        comment = itertools.takewhile(lambda line: line.startswith("//"), lines)
        paragraphs = "\n".join(line[2:].strip() for line in comment).split("\n\n")[1:]
        task = [each.replace("\n", " ") for each in paragraphs if not each.startswith("Budget:")]
        return [*task, f"Budget: {'; '.join(budget.rule for budget in self._exercise.budgets)}."]


def solution_path(exercise: ExerciseView) -> Path:
    return exercise.path.parent / "solutions" / exercise.path.name


def _is_code(text: str) -> bool:
    """A path is one line, and has no kernel in it."""
    return not text.strip() or "\n" in text or "__global__" in text
