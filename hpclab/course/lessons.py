"""Find a lesson's folder, load its `steps.py`, and run its steps."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from hpclab.course.accuracy import as_tuple
from hpclab.course.ladder import Ladder, Step, Study
from hpclab.course.settings import demand_of, meets, under
from hpclab.ops.kernels import LESSONS
from hpclab.runtime import Kernel, Module

_PATTERN = "[0-9][0-9]_*/steps.py"


def lessons_root() -> Path:
    """The lessons around the working directory, which the learner may edit, or else hpclab's."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        for root in (folder, folder / "lessons"):
            if any((steps.parent / "kernels").is_dir() for steps in root.glob(_PATTERN)):
                return root
    return LESSONS


def all_lessons(root: Path | None = None) -> list["Lesson"]:
    return [Lesson(steps.parent) for steps in sorted((root or lessons_root()).glob(_PATTERN))]


def find_lesson(name: str | int) -> "Lesson":
    """A lesson by its number, its topic or its folder's name."""
    wanted = str(name).rstrip("/").zfill(2)
    lessons = all_lessons()
    for lesson in lessons:
        if wanted in (lesson.number, lesson.topic, lesson.folder.name):
            return lesson
    names = ", ".join(lesson.folder.name for lesson in lessons)
    raise ValueError(f"there is no lesson {name!r}: choose from {names}")


class Lesson:
    """A lesson's folder. Its `steps.py` lists `LADDERS`, and may list `STUDIES` and `SEQUELS`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.number, _, self.topic = self.folder.name.partition("_")
        self.notebook = self.folder / f"{self.topic}.ipynb"

    def load(self, file: str) -> ModuleType:
        """Import a Python file of the lesson. Such files may import each other relatively."""
        package = f"hpclab_lesson_{self.number}_{abs(hash(self.folder)):x}"
        if package not in sys.modules:
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(self.folder)]
        return importlib.import_module(f"{package}.{file.removesuffix('.py').replace('/', '.')}")

    @functools.cached_property
    def ladders(self) -> Sequence[Ladder]:
        return self.load("steps.py").LADDERS

    @functools.cached_property
    def studies(self) -> Sequence[Study]:
        return getattr(self.load("steps.py"), "STUDIES", ())

    @functools.cached_property
    def notebooks(self) -> list[Path]:
        """The one that is named after the folder, and then those that `SEQUELS` names."""
        sequels = getattr(self.load("steps.py"), "SEQUELS", ())
        return [self.notebook, *(self.folder / name for name in sequels)]

    def select(self, names: Sequence[str] = ()) -> list[Ladder | Study]:
        """The ladders and studies with these names, or all of them."""
        known = {each.name: each for each in self._everything()}
        for name in names:
            if name not in known:
                choices = ", ".join(known)
                raise ValueError(f"lesson {self.number} has no {name!r}: choose from {choices}")
        return [known[name] for name in names or known]

    def _everything(self) -> list[Ladder | Study]:
        return [*self.ladders, *self.studies]

    def kernel(self, file: str, name: str) -> Kernel:
        """A kernel of a file under `kernels`, as the file is now. Its first launch compiles it."""
        return Kernel(Module(path=self.folder / "kernels" / file), name)

    def needs(self, part: Step | Study) -> list[str]:
        """What a step or a study asks of a GPU: its files' `// Needs:` lines, and its target."""
        files = [part.file] if isinstance(part, Step) else part.files
        needs = [demand_of(part.target)] if isinstance(part, Step) else []
        paths = [self.folder / "kernels" / file for file in files]
        needs += [Module(path=path)._source.needs for path in paths if path.is_file()]
        return sorted(set(filter(None, needs)), key=lambda need: (int(need[3:].strip("a")), need))

    def runs_on(self, part: Step | Study, device: torch.device) -> bool:
        """The emulator can be any target. A GPU must have what is needed."""
        return device.type != "cuda" or all(meets(device, need) for need in self.needs(part))

    def steps_on(self, ladder: Ladder, device: torch.device) -> list[Step]:
        return [step for step in ladder.steps if self.runs_on(step, device)]

    def runner(self, step: Step) -> Callable[[Sequence[Any], Sequence[Tensor]], Sequence[Tensor]]:
        """A function that runs `step` on inputs and blank outputs, and returns its results."""
        kernels, needs = [], self.needs(step)
        if not step.is_final:
            module = Module(path=self.folder / "kernels" / step.file)
            kernels = [Kernel(module, name) for name in step.kernels]

        def target_on(device: torch.device) -> str | None:
            if step.target or device.type == "cuda" or all(meets(device, n) for n in needs):
                return step.target
            return needs[-1].removesuffix("a")

        def run(inputs: Sequence[Any], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
            with under(target_on(inputs[0].device)):
                if step.is_final:
                    return as_tuple(step.launch(*inputs))
                step.launch(*kernels, *inputs, *outputs)
            return outputs

        return run
