"""The commands that measure: `run`, `bench`, `record` and `refresh`. Each returns an exit code."""

import sys
from collections.abc import Sequence
from typing import Any

import torch

from hpclab.course import measuring, notebooks, profiler, recordings, reports
from hpclab.course.display import progress
from hpclab.course.ladder import Ladder, Study
from hpclab.course.lessons import Lesson, all_lessons, find_lesson
from hpclab.course.views import LessonView
from hpclab.runtime import MissingDependencyError
from hpclab.runtime.targets import default_device
from hpclab.runtime.toolkit import toolkit


def run(name: str, names: Sequence[str]) -> int:
    lesson = find_lesson(name)
    view = LessonView(lesson)
    chosen = names or [ladder.name for ladder in lesson.ladders]
    ladders = {name: view.ladder(name) for name in chosen}
    try:
        toolkit()
    except MissingDependencyError as error:
        print(f"The steps are not run, so here is the recording alone. {error}")
        for ladder in ladders:
            print(f"\n{ladder}\n{reports.recorded_timings(lesson, ladder)}")
        return 0
    print(view)
    for declared in lesson.ladders:
        if ladder_view := ladders.get(declared.name):
            for step in declared.steps:
                ladder_view.check(step.name)
            print(f"\n{declared.name}: all {len(declared.steps)} steps agree with PyTorch")
            if emulated := [s.name for s in declared.steps if not lesson.runs_on(s, view.device)]:
                print(f"This GPU cannot run {', '.join(emulated)}, so the emulator did.")
            print(ladder_view.measure(declared.steps[-1].name), flush=True)
    return 0


def bench(names: Sequence[str]) -> int:
    if list(names) == ["emulator"]:
        from hpclab.course import emulator_bench

        print(emulator_bench.run())
        return 0
    lessons = all_lessons()
    known = [
        (lesson.number, case)
        for lesson in lessons
        for group in lesson.select()
        for case in group.yardstick
    ]
    choices = [*dict(known), *(case.case for _, case in known)]
    for name in names:
        if name not in choices:
            raise ValueError(f"there is no case {name!r}: choose from {', '.join(choices)}")
    cases = [case for number, case in known if not names or {number, case.case} & set(names)]

    device = default_device()
    if device.type != "cuda":
        print("No GPU, so these figures come from the recording.")
        print(reports.recorded_yardstick(lessons, [case.case for case in cases]))
        return 0
    if unable := [case.case for case in cases if not case.runs_on(device)]:
        print("This GPU cannot run these cases, so their figures come from the recording.")
        print(reports.recorded_yardstick(lessons, unable), end="\n\n")
    cases = [case for case in cases if case.runs_on(device)]
    if not cases:
        return 0
    measured = []
    for index, case in enumerate(cases, start=1):
        with progress(f"[{index}/{len(cases)}] {case.case}"):
            measured.append((case, measuring.measure_yardstick(case, device)))
    origin = recordings.Recording(recordings.heading("bench", device), live=True).origin
    print(reports.yardstick_table(measured, f"{origin} The bars are set for an H100."))
    return int(any(recordings.speed(row) < case.bar for case, row in measured))


def record(name: str, names: Sequence[str], publish: bool) -> int:
    lesson = find_lesson(name)
    groups = lesson.select(names)
    device = default_device()
    if device.type != "cuda":
        raise ValueError(f"recording needs a GPU; `hpclab run {name}` shows the shipped recording")
    gpu = torch.cuda.get_device_name(device)
    label = recordings.gpu_label(gpu)
    if publish and label != recordings.SHIPPED:
        raise ValueError(f"the shipped recording is an H100's, and this GPU is: {gpu}")
    results = label if publish else f"my-{label}"
    folder = lesson.folder / "results" / results

    for study in [group for group in groups if isinstance(group, Study)]:
        if not lesson.runs_on(study, device):
            print(f"This GPU cannot run {study.name}, so it is not recorded.", file=sys.stderr)
            groups.remove(study)

    counts = _count(lesson, [group for group in groups if isinstance(group, Ladder)], publish)
    for index, group in enumerate(groups, start=1):
        with progress(f"[{index}/{len(groups)}] Measuring {group.name}"):
            data = _measure(lesson, group, device)
        for step in data.get("steps", ()):
            step["counters"] = counts.get(group.name, {}).get(step["name"])
        recordings.save(folder, data)
    cases = [case.case for group in groups for case in group.yardstick]
    if cases:
        print(reports.recorded_yardstick([lesson], cases, results))
    for path in [] if names else lesson.notebooks:
        with progress(f"Running {path.name}"):
            notebook = notebooks.execute(path, results)
        notebooks.save(notebook, path if publish else folder / path.name)
    print(f"Saved in {folder}")
    return 0


def refresh(name: str) -> int:
    for path in find_lesson(name).notebooks:
        with progress(f"Running {path.name}"):
            notebooks.refresh(path)
        print(f"Saved {path}")
    return 0


def _count(lesson: Lesson, ladders: Sequence[Ladder], required: bool) -> dict[str, Any]:
    if not ladders:
        return {}
    try:
        with progress("Reading the counters with Nsight Compute"):
            return profiler.profile(lesson, ladders)
    except profiler.ProfilerError as error:
        if required:
            raise
        print(f"Recording without counters: {error}. See `hpclab doctor`.", file=sys.stderr)
        return {}


def _measure(lesson: Lesson, group: Ladder | Study, device: torch.device) -> dict[str, Any]:
    data = recordings.heading(group.name, device)
    if isinstance(group, Ladder):
        data |= measuring.measure_ladder(lesson, group, device)
    else:
        data |= measuring.measure_study(lesson, group, device)
    cases = [case for case in group.yardstick if case.runs_on(device)]
    data["yardstick"] = [measuring.measure_yardstick(case, device) for case in cases]
    torch.cuda.empty_cache()
    return data
