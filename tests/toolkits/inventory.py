"""Every kernel that the course and the library launch on a target, found without a GPU."""

import dataclasses
import functools
from pathlib import Path

import torch

import hpclab
from hpclab.course import fingerprints
from hpclab.course.accuracy import as_tuple
from hpclab.course.lessons import all_lessons
from hpclab.course.settings import demand_of, meets
from hpclab.ops.kernels import LESSONS
from hpclab.runtime import Kernel, Module, watch
from hpclab.runtime.source import Source, read_text
from hpclab.runtime.targets import SHARED_MEMORY
from tests.ops.case import Make, determinism_of, differentiate, leaves_of
from tests.ops.table import CASES

# Templates that no ladder and no row of the table of cases launches.
INSTANCES = {
    "01_elementwise/kernels/roofline/multiply_add.cu": ["multiply_add<64>"],
    "07_cuda13/kernels/attention/timeline.cu": ["timeline<2>", "timeline<3>", "timeline<4>"],
    "07_cuda13/kernels/cluster/norm_backward.cu": [
        "row_norm_backward_in_cluster<half, half, half, 8, true, true, 6, 128, 2>"
    ],
}


@dataclasses.dataclass
class Use:
    kernel: Kernel
    shared_mem: int = 0  # the most dynamic shared memory that a launch asks for
    timed: bool = False  # by a yardstick
    must_fit: str | None = None  # a target with less room than the one that it is compiled for

    @property
    def key(self):
        kernel = self.kernel
        return kernel.source.name, kernel.source.text, kernel._module._options, kernel.name


def sources():
    return sorted(path for pattern in ("*.cu", "*.cuh") for path in LESSONS.rglob(pattern))


@functools.cache
def defined_in(path):
    """The names of the `__global__` functions in the file itself."""
    return set(Source(str(path), read_text(path), (), {}, True).kernel_parameters())


def reached(uses):
    """The (file, name) of each kernel's definition."""
    return {
        (path, name)
        for use in uses
        for name in [use.kernel.name.partition("<")[0].rpartition("::")[2]]
        for path in [Path(use.kernel.source.name), *use.kernel.source.headers]
        if path.is_file() and name in defined_in(path)
    }


@functools.cache
def uses_on(target):
    """What is launched on `target`, and then the kernels that nothing launches without a GPU."""
    uses = _launched_on(target)
    done = reached(use for each in SHARED_MEMORY for use in _launched_on(each))
    others = []
    for path in sources():
        names = [name for name in sorted(defined_in(path)) if (path, name) not in done]
        names = INSTANCES.get(path.relative_to(LESSONS).as_posix(), names)
        others += [Use(Kernel(Module(path=path), name)) for name in names]
    return [*uses, *(use for use in others if use.kernel.source.runs_on(target))]


@functools.cache
def _launched_on(target):
    """What names a target of its own is planned for each that can run it, as if it named none."""
    uses, meta = {}, torch.device("meta")

    def freed(part):
        return dataclasses.replace(part, target=None)

    def note(launches, timed=False):
        for launch in launches:
            use = Use(launch.kernel)
            use = uses.setdefault(use.key, use)
            use.shared_mem = max(use.shared_mem, launch.shared_mem)
            use.timed |= timed

    with hpclab.target(target):
        for lesson in all_lessons(LESSONS):
            for ladder in lesson.ladders:
                for step in ladder.steps:
                    if all(meets(meta, need) for need in lesson.needs(step)):
                        note(fingerprints.planned_launches(lesson, ladder.work, freed(step)))
            for group in lesson.select():
                for case in group.yardstick:
                    timed = case.runs_on(meta)  # if not, it still shows the choice for large sizes
                    note(fingerprints.yardstick_launches(freed(case)), timed)
        for case in CASES:
            if (case.typical or case.sanitize) and meets(meta, demand_of(case.target)):
                for dtype in case.dtypes:
                    note(operator_launches(case, dtype))
    return list(uses.values())


def operator_launches(case, dtype):
    inputs = case.inputs(Make(dtype, "meta"))
    with determinism_of(case), watch() as launches:
        case.operator(*inputs)  # with gradients, torch would call the fake implementation
        if case.derivatives:
            leaves = leaves_of(inputs)
            results = as_tuple(case.operator(*leaves))
            grads = [torch.empty_like(y) for y in results if y.is_floating_point()]
            differentiate(results, leaves, grads)
    assert launches, f"{case.name} launched nothing"
    return launches
