"""A lesson as its notebook uses it: live on a GPU, and from the recording without one."""

import difflib
import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from hpclab.course import counters, fingerprints, measuring, plots, profiler, recordings, reports
from hpclab.course.checking import Problem, blank_outputs
from hpclab.course.display import Diff, Markdown, Picture, Table, code_block, progress
from hpclab.course.exercise import find_exercise
from hpclab.course.exercise_views import ExerciseView, exercise_table
from hpclab.course.inspector import Report, report_on
from hpclab.course.ladder import Ladder, Study
from hpclab.course.lessons import Lesson, find_lesson
from hpclab.course.recordings import Recording
from hpclab.course.settings import in_words
from hpclab.runtime import Kernel, cpu
from hpclab.runtime.source import INCLUDE_DIR, read_text
from hpclab.runtime.targets import default_device


def lesson(name: str | int) -> "LessonView":
    """Open a lesson by its number, such as `"01"`."""
    cpu.skip_notice()  # the lesson explains the emulator itself
    return LessonView(find_lesson(name))


class LessonView:
    """A lesson's ladders and studies.

    Attributes:
        device: The GPU if there is one, or else the CPU, where kernels run on the emulator.
        has_gpu: Whether figures are measured here, or come from the recording.
    """

    def __init__(self, lesson: Lesson) -> None:
        self._lesson = lesson
        self.device = default_device()
        self.has_gpu = self.device.type == "cuda"
        self._studies: dict[str, Recording] = {}

    def __repr__(self) -> str:
        if self.has_gpu:
            return f"Kernels run and are timed on your {torch.cuda.get_device_name(self.device)}."
        return "No GPU: kernels run on the emulator, and timings come from an H100's recording."

    def ladder(self, name: str) -> "LadderView":
        (ladder,) = self._lesson.select([name])
        if not isinstance(ladder, Ladder):
            raise ValueError(f"{name!r} is a study, not a ladder")
        return LadderView(self._lesson, ladder, self.device)

    def study(self, name: str, *, live: bool = True) -> tuple[Any, str]:
        """A study's findings, and the sentence that says where they came from.

        With `live=False` they come from the recording, even where there is a GPU. So they do
        where the GPU lacks what the study's kernels need.
        """
        (study,) = self._lesson.select([name])
        if not isinstance(study, Study):
            raise ValueError(f"{name!r} is a ladder, not a study")
        known = self._studies.get(name)
        if not self._lesson.runs_on(study, self.device):
            known = recordings.load(self._lesson, name)
        elif not live or not recordings.must_measure(self.device):
            known = recordings.replayed(self._lesson, name)
        elif known is None or known.study_is_outdated(self._lesson, study):
            with progress(f"Measuring {name}"):
                data = measuring.measure_study(self._lesson, study, self.device)
            known = Recording(recordings.heading(name, self.device) | data, live=True)
            self._studies[name] = known
        outdated = known.study_is_outdated(self._lesson, study)
        return known.data["data"], known.origin + f" It is {recordings.OUTDATED}." * outdated

    def load(self, file: str) -> ModuleType:
        """Import one of the lesson's Python files, such as `"pictures.py"`."""
        return self._lesson.load(file)

    def source(self, file: str, part: str | None = None) -> Markdown:
        """A file under `kernels`, or those of its paragraphs that hold the text `part`.

        A name such as `"hpclab/tma.cuh"` is one of the package's headers.
        """
        folder = INCLUDE_DIR if file.startswith("hpclab/") else self._lesson.folder / "kernels"
        text = read_text(folder / file)
        if part:
            paragraphs = [each for each in re.split(r"\n\n(?=\S)", text) if part in each]
            if not paragraphs:
                raise ValueError(f"{file} does not contain {part!r}")
            text = "\n\n".join(paragraphs)
        return code_block(text)

    def exercises(self, *names: str) -> Table:
        """The lesson's exercises, easiest first: all, or only those with these `names`."""
        chosen = [self.exercise(name).name for name in names]
        return exercise_table([self._lesson], chosen)

    def exercise(self, name: str) -> ExerciseView:
        """An exercise: its task, starter, check, hints and solution."""
        return ExerciseView(*find_exercise(name, [self._lesson]))

    def yardstick(self, *cases: str) -> Table:
        """The operators beside their peers, from the shipped recording: all, or only `cases`."""
        known = [case.case for group in self._lesson.select() for case in group.yardstick]
        if unknown := [case for case in cases if case not in known]:
            raise ValueError(f"there is no case {unknown[0]!r}: choose from {', '.join(known)}")
        return reports.recorded_yardstick([self._lesson], cases)


class LadderView:
    """One ladder. Its methods take a step's name, such as `"coalesced"`."""

    def __init__(self, lesson: Lesson, ladder: Ladder, device: torch.device) -> None:
        self._lesson, self._ladder, self._device = lesson, ladder, device
        self._timed: Recording | None = None
        self._counted: Recording | None = None
        self._no_counters = ""  # why, once that is known

    def source(self, step: str) -> Markdown:
        """The step's CUDA source."""
        return code_block(self._text(step))

    def diff(self, step: str, since: str | None = None) -> Markdown:
        """The step's opening comment, and how its code differs from the step before."""
        earlier = since or self._names_up_to(step)[-2:][0]
        (_, before), (comment, after) = (self._split(name) for name in (earlier, step))
        lines = list(difflib.unified_diff(before, after, n=max(len(after), 1), lineterm=""))[3:]
        return Diff(code_block("\n".join([*(f" {line}" for line in comment), *lines]), "diff").text)

    def launch(self, step: str) -> Markdown:
        """The Python that launches the step, with the grid and block that it gives when timed."""
        chosen = self._ladder.step(step)
        launches = fingerprints.planned_launches(self._lesson, self._ladder.work, chosen)
        code = "" if chosen.is_final else textwrap.dedent(inspect.getsource(chosen.launch)) + "\n"
        code += f"# For {self._ladder.work.description}:\n"
        for each in launches:
            code += f"#   {each.kernel.name}: grid {each.grid}, block {each.block}\n"
        return code_block(code, "python")

    def kernel(self, step: str) -> Kernel:
        """The step's first kernel, to launch or to read."""
        chosen = self._ladder.step(step)
        return fingerprints.planned_launches(self._lesson, self._ladder.work, chosen)[0].kernel

    def check(self, step: str) -> Markdown:
        """Run the step on random inputs, and raise unless it agrees with torch in float64.

        A step that needs more than this GPU has runs on the emulator.
        """
        chosen, work = self._ladder.step(step), self._ladder.work
        device = self._device if self._lesson.runs_on(chosen, self._device) else torch.device("cpu")
        Problem(work, work.small, device).check(self._lesson, chosen)
        slack = f", within a further {chosen.slack:g}" if chosen.slack else ""
        verdict = f"✓ `{chosen.file}` agrees with PyTorch in float64{slack}."
        if needs := self._lesson.needs(chosen):  # in words that hold on every back end
            verdict += f" It needs {in_words(needs[-1])}; without one it runs on the emulator."
        return Markdown(verdict)

    def inspect(self, step: str) -> Report:
        """The step's traffic and divergence, line by line, at a small size on the emulator."""
        chosen, work, host = self._ladder.step(step), self._ladder.work, torch.device("cpu")
        with torch.random.fork_rng(devices=[]):  # branches may depend on the values
            torch.default_generator.manual_seed(0)
            inputs = work.inputs(work.small, host)
        outputs = blank_outputs(work, work.small, host)
        return report_on(lambda: self._lesson.runner(chosen)(inputs, outputs))

    def measure(self, step: str = "final") -> Table:
        """The time of each step up to this one, beside the peers."""
        names = self._names_up_to(step)

        def table(timed: Recording, names: Sequence[str]) -> Table:
            return reports.timing_table(timed, names, self._outdated(timed))

        return self._completed(table, self._timings(), names)

    def counters(self, step: str, *columns: str) -> Table:
        """Hardware counters of each step up to this one, such as `"sectors per load"`."""
        if unknown := [column for column in columns if column not in counters.COLUMNS]:
            raise ValueError(f"no counter {unknown[0]!r}: choose from {list(counters.COLUMNS)}")
        names = self._names_up_to(step)

        def table(counted: Recording, names: Sequence[str]) -> Table:
            outdated = self._outdated(counted)
            return reports.counter_table(counted, names, columns, outdated, self._no_counters)

        return self._completed(table, self._counts(), names)

    def plot(self) -> Picture:
        """The whole ladder, beside the peers and the limit. One plot shows one GPU."""
        timed = self._timings()
        if self._left_out(timed, [step.name for step in self._ladder.steps]):
            timed = self._shipped()
        return plots.ladder_plot(timed, self._outdated(timed), self._ladder.steps)

    def _left_out(self, recording: Recording, names: Sequence[str]) -> list[str]:
        """Those of `names` that need more than the recording's GPU had."""
        absent = [name for name in names if name not in recording.step_names]
        needy = [name for name in absent if self._lesson.needs(self._ladder.step(name))]
        return [name for name in needy if name in self._shipped().step_names]

    def _completed(
        self,
        table: Callable[[Recording, Sequence[str]], Table],
        own: Recording,
        names: Sequence[str],
    ) -> Table:
        left_out = self._left_out(own, names)
        if not left_out:
            return table(own, names)
        shipped = self._shipped()
        if len(left_out) == len(names):
            return table(shipped, names)
        return reports.completed(table(own, names), table(shipped, left_out), shipped.origin)

    def _timings(self) -> Recording:
        if not recordings.must_measure(self._device):
            return recordings.replayed(self._lesson, self._ladder.name)
        if self._timed is None or self._outdated(self._timed):
            with progress(f"Checking and timing the {self._ladder.name} ladder"):
                data = measuring.measure_ladder(self._lesson, self._ladder, self._device)
            self._timed = self._live(data)
        return self._timed

    def _counts(self) -> Recording:
        if not recordings.must_measure(self._device):
            replayed = recordings.replayed(self._lesson, self._ladder.name)
            has_counts = any(step.get("counters") for step in replayed.data["steps"])
            return replayed if has_counts else self._shipped()
        if self._no_counters:
            return self._shipped()
        if self._counted is None or self._outdated(self._counted):
            try:
                with progress(f"Profiling the {self._ladder.name} ladder"):
                    counts = profiler.profile(self._lesson, [self._ladder])[self._ladder.name]
            except profiler.ProfilerError as error:
                self._no_counters = f"Your GPU's were not read: {error}. See hpclab doctor."
                return self._shipped()
            marks = fingerprints.of_ladder(self._lesson, self._ladder)
            steps = [{"name": n, "fingerprint": marks[n], "counters": counts[n]} for n in counts]
            self._counted = self._live({"steps": steps})
        return self._counted

    def _shipped(self) -> Recording:
        return recordings.load(self._lesson, self._ladder.name)

    def _live(self, data: dict[str, Any]) -> Recording:
        return Recording(recordings.heading(self._ladder.name, self._device) | data, live=True)

    def _outdated(self, recording: Recording) -> set[str]:
        return recording.outdated_steps(self._lesson, self._ladder)

    def _names_up_to(self, step: str) -> Sequence[str]:
        steps = list(self._ladder.steps)
        return [each.name for each in steps[: steps.index(self._ladder.step(step)) + 1]]

    def _text(self, step: str) -> str:
        return read_text(self._lesson.folder / "kernels" / self._ladder.step(step).file)

    def _split(self, step: str) -> tuple[list[str], list[str]]:
        """The lines of a step's opening comment, and the rest."""
        lines = self._text(step).splitlines()
        end = next((n for n, line in enumerate(lines) if not line.startswith("//")), len(lines))
        return lines[:end], lines[end:]
