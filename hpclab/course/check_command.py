"""`hpclab check`: show the learner's progress, check an answer, or show a hint or the solution."""

import argparse
import sys
from pathlib import Path

from hpclab.course.exercise import find_exercise
from hpclab.course.exercise_views import ExerciseView, solution_path
from hpclab.course.learning_path import progress_table
from hpclab.course.lessons import all_lessons
from hpclab.runtime.source import read_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("exercise", metavar="EXERCISE", nargs="?", help="without it, your progress")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "file", metavar="FILE", nargs="?", type=Path, help="your answer (default: the starter)"
    )
    instead.add_argument(
        "--hint", metavar="N", nargs="?", type=int, const=1, help="show hint N (default: 1)"
    )
    instead.add_argument("--solution", action="store_true", help="show the solution")


def run(args: argparse.Namespace) -> int:
    """Returns 1 if the answer fails, and otherwise 0."""
    if args.exercise is None:
        if args.hint is not None or args.solution:
            raise ValueError("name the EXERCISE; `hpclab check` lists them")
        _say(progress_table(all_lessons()))
        return 0
    exercise = ExerciseView(*find_exercise(args.exercise))
    if args.hint is not None:
        _say(exercise.hint(args.hint))
    elif args.solution:
        _say(read_text(solution_path(exercise)).rstrip())
    else:
        verdict = exercise.check(args.file)
        _say(verdict)
        if not verdict:
            if args.file is None:
                _say(f"\nThe task and the code to edit: {exercise.path}")
            _say(f"For a hint: hpclab check {exercise.name} --hint")
            return 1
    return 0


def _say(what: object) -> None:
    """Print, although a quoted comment or a path may be in a script that the console lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(str(what).encode(encoding, errors="replace").decode(encoding))
