"""`hpclab bench emulator`: how fast the course is without a GPU, on two cores.

Each part runs in a process of its own, which sees no GPU and starts with an empty kernel cache.
"""

import concurrent.futures
import math
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from hpclab.course import notebooks
from hpclab.course.checking import Problem, blank_outputs
from hpclab.course.display import Table, number, progress
from hpclab.course.exercise import exercises_of
from hpclab.course.exercise_views import ExerciseView, solution_path
from hpclab.course.ladder import Ladder
from hpclab.course.lessons import Lesson, all_lessons, find_lesson
from hpclab.runtime import cpu, watch

CORES = 2
EXERCISE_SECONDS = 3.0
NOTEBOOK_SECONDS = 75.0  # about a minute
MEMORY_MB = 1000.0
GROWTH = 15.0  # in time, for ten times the threads: in proportion, with room for the caches

_SCALED_STEPS = (("relu", "coalesced"), ("transpose", "padded"))
_HOST = torch.device("cpu")

# What was measured, its value, its unit, and the most that it may be.
Figure = tuple[str, float, str, float | None]


def run() -> Table:
    """Each figure beside its bar."""
    lessons = all_lessons()
    parts: list[tuple[Callable[..., list[Figure]], list[Lesson]]] = [
        (_exercises, lessons),
        (_notebook, [lesson for lesson in lessons if lesson.notebook.is_file()]),
        (_scaling, [find_lesson("01")]),
        (_memory, lessons if sys.platform == "linux" else []),
    ]
    figures = []
    for measure, chosen in parts:
        for lesson in chosen:
            with progress(f"Lesson {lesson.number}: {measure.__name__.strip('_')}"):
                figures += _in_child(measure, lesson.folder)
    note = f"Measured now, without a GPU, on at most {CORES} cores."
    return Table(["case", "measured", "unit", "bar", "verdict"], list(map(_row, figures)), note)


def _row(figure: Figure) -> list[str | float]:
    case, value, unit, bar = figure
    if bar is None:
        return [case, value, unit, "", ""]
    return [case, value, unit, number(bar), "met" if value <= bar else "MISSED"]


def _in_child(measure: Callable[[Lesson], list[Figure]], folder: Path) -> list[Figure]:
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(prefix="hpclab-") as cache,
        concurrent.futures.ProcessPoolExecutor(1, spawn, _confine, (cache,)) as pool,
    ):
        return pool.submit(measure, Lesson(folder)).result()


def _confine(cache: str) -> None:
    os.environ.update(CUDA_VISIBLE_DEVICES="", HPCLAB_CACHE_DIR=cache)
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    torch.set_num_threads(CORES)
    cpu.skip_notice()


def _seconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def _exercises(lesson: Lesson) -> list[Figure]:
    """A solution takes longest, as it passes every trial. Compiling is included."""

    def check(exercise: ExerciseView) -> None:
        if not (verdict := exercise.check(solution_path(exercise))):
            raise ValueError(f"the solution fails: {verdict}")

    views = [ExerciseView(lesson, exercise) for exercise in exercises_of(lesson)]
    return [(f"check {view.name}", _seconds(check, view), "s", EXERCISE_SECONDS) for view in views]


def _notebook(lesson: Lesson) -> list[Figure]:
    return [
        (
            f"lesson {lesson.number}'s {path.name}",
            _seconds(notebooks.execute, path),
            "s",
            NOTEBOOK_SECONDS,
        )
        for path in lesson.notebooks
    ]


def _scaling(lesson: Lesson) -> list[Figure]:
    """Each size is held to the time of the one before."""
    figures: list[Figure] = []
    for ladder in lesson.ladders:
        for name in (step for its_ladder, step in _SCALED_STEPS if its_ladder == ladder.name):
            launch, bar = lesson.runner(ladder.step(name)), None
            for factor in (1, 10, 100):
                shape = _larger(ladder, factor)
                tensors = ladder.work.inputs(shape, _HOST), blank_outputs(ladder.work, shape, _HOST)
                with watch() as launches:
                    launch(*tensors)
                threads = sum(math.prod(each.grid + each.block) for each in launches)
                ms = 1000 * min(_seconds(launch, *tensors) for _ in range(3))
                figures.append((f"{ladder.name}, {factor}x: {threads:,} threads", ms, "ms", bar))
                bar = GROWTH * ms
    return figures


def _memory(lesson: Lesson) -> list[Figure]:
    """The whole process's peak, while every step is traced and checked."""
    before = _peak_mb()
    for ladder in lesson.ladders:
        problem = Problem(ladder.work, _largest(lesson, ladder), _HOST)
        for step in ladder.steps:
            with watch(trace=True):
                problem.check(lesson, step)
    case = f"lesson {lesson.number} at up to 10x its sizes: peak memory"
    return [
        (case, _peak_mb(), "MB", MEMORY_MB),
        ("  of which Python and torch", before, "MB", None),
    ]


def _largest(lesson: Lesson, ladder: Ladder) -> tuple[int, ...]:
    """Ten times the first size, unless a step refuses that, as one for a single row does."""
    shape, meta = _larger(ladder, 10), torch.device("meta")
    tensors = ladder.work.meta_inputs(shape), blank_outputs(ladder.work, shape, meta)
    try:
        for step in ladder.steps:
            lesson.runner(step)(*tensors)
    except ValueError:
        return ladder.work.small
    return shape


def _larger(ladder: Ladder, factor: int) -> tuple[int, ...]:
    first, *rest = ladder.work.small
    return factor * first, *rest


def _peak_mb() -> float:
    """`getrusage` would count the parent's peak too."""
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) * 1024 / 1e6
